//! One folder for each runtime: how to read it from memory, and what its evidence means.
//!
//! A runtime keeps its own tables of names, and knows nothing of the others. To add one, implement
//! [`runtime::Runtime`] in a new folder, and name it below.

mod blocker;
mod kin;
mod registry;
mod runtime;
mod target;

/// Declares the runtimes. Each may refine what those before it said of a thread.
macro_rules! runtimes {
    ($($folder:ident::$runtime:ident,)*) => {
        $(pub mod $folder;)*
        pub const ALL: Registry = Registry(&[$(&$folder::$runtime),*]);
    };
}

runtimes! {
    kernel::Kernel,
    glibc::Glibc,
    abseil::Abseil,
    shell::Shell,
    openmp::OpenMp,
    cpython::CPython,
    executors::Executors,
    multiprocessing::Multiprocessing,
    asyncio::Asyncio,
    regex::Regex,
    go::Go,
    jvm::Jvm,
    gpu::Gpu,
    mpi::Mpi,
    torch::Torch,
    ray::Ray,
    jax::Jax,
    fork::Fork,
    signals::Signals,
}

pub use registry::Registry;
pub use target::{GeneratedCode, SharedFile, Space, Target};

pub const LEXICON: facts::Lexicon = facts::Lexicon {
    frame: |process, frame| ALL.role(process, frame),
    kernel_function: kernel::role_of_function,
    location: |location| ALL.sampled(location),
    meaning: |location| ALL.meaning(location),
};

pub fn explain(snapshot: &model::Snapshot) -> facts::Facts<'_> {
    ALL.explain(facts::Facts::bare(snapshot, LEXICON))
}

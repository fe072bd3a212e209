//! A target's address space, and the files behind it.

mod address_space;
mod debug_files;
mod live;
mod mapped_file;
mod module;
mod origin;

pub use address_space::{AddressSpace, Loaded};
pub use debug_files::DebugFiles;
pub use live::Live;
pub use mapped_file::MappedFile;
pub use module::{Module, Modules};
pub use origin::{FirstPage, Origin};

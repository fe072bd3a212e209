//! Compiles the preloaded libraries for the command to embed, since `cargo install` installs only programs.
//!
//! Each is linked against empty stand-ins for glibc. Its imports then carry no symbol versions, and it loads on
//! any glibc that has those functions, however new the one that it was built on.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const GLIBC: [&str; 3] = ["libdl.so.2", "libpthread.so.0", "libc.so.6"];

fn main() {
    for source in ["../probe/src", "../python/src/layout.rs", "../python/src/line_table.rs"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let empty = out.join("empty.rs");
    fs::write(&empty, "#![no_std] #[panic_handler] fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }").unwrap();
    let mut arguments = vec!["--cfg=preload".to_owned(), "-Clink-arg=-Wl,--no-as-needed,-z,nodelete".to_owned()];
    for name in GLIBC {
        let stand_in = out.join(format!("empty-{name}"));
        compile(&empty, &stand_in, &[format!("-Clink-arg=-Wl,-soname,{name}")]);
        arguments.push(format!("-Clink-arg={}", stand_in.display()));
    }
    compile(Path::new("../probe/src/lib.rs"), &out.join("libstallscope_probe.so"), &arguments);
    compile(Path::new("../probe/src/readable.rs"), &out.join("libstallscope_readable.so"), &arguments);
}

fn compile(source: &Path, library: &Path, arguments: &[String]) {
    let target = format!("{}-unknown-linux-gnu", env::var("CARGO_CFG_TARGET_ARCH").unwrap());
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap());
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=stallscope_probe", "--cap-lints=allow"]);
    rustc.args(["-Copt-level=3", "-Clto", "-Ccodegen-units=1", "-Cpanic=abort", "-Cforce-unwind-tables"]);
    rustc.args(["-Cstrip=debuginfo", "-Clink-arg=-nostdlib", "--target", &target]);
    if env::var("TARGET").unwrap() == target
        && let Ok(linker) = env::var("RUSTC_LINKER")
    {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.args(arguments).arg(source).arg("-o").arg(library).status().unwrap();
    assert!(status.success(), "cannot compile the GPU probe; it needs Rust's {target} target, even in a musl build");
}

//! Symbol names as their programmers wrote them: qualified, and without parameters or hashes.

mod swift;

use std::fmt::{self, Write};

use crate::text::LONGEST_NAME;

/// What compilers append to the copies and parts that they make of a function.
const CLONE_SUFFIXES: [&str; 9] =
    ["cold", "constprop", "isra", "part", "lto_priv", "llvm", "localalias", "__uniq", "specialized"];

pub fn demangle(name: &str) -> String {
    let name = without_clone_suffix(name);
    rust(name).or_else(|| cpp(name)).or_else(|| swift::demangle(name)).unwrap_or_else(|| name.into())
}

fn without_clone_suffix(name: &str) -> &str {
    let Some((base, suffixes)) = name.split_once('.') else { return name };
    let is_clone = |part: &str| CLONE_SUFFIXES.contains(&part) || part.bytes().all(|byte| byte.is_ascii_digit());
    if !base.is_empty() && suffixes.split('.').all(is_clone) { base } else { name }
}

fn rust(name: &str) -> Option<String> {
    // Legacy Rust names are valid C++ names too; the hash tells them apart.
    let symbol = rustc_demangle::try_demangle(name).ok().filter(|_| name.starts_with("_R") || name.contains("17h"))?;
    let mut text = Bounded::default();
    write!(text, "{symbol:#}").ok().map(|()| text.0)
}

fn cpp(name: &str) -> Option<String> {
    // Without the prefix, a C function named `f` would be read as the type `float`.
    let symbol = cpp_demangle::Symbol::new(Some(name).filter(|name| name.starts_with("_Z"))?).ok()?;
    let mut text = Bounded::default();
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    symbol.structured_demangle(&mut text, &options).ok().map(|()| text.0)
}

/// Back references let a short name expand without end.
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demangles_each_language_and_leaves_the_rest() {
        for (mangled, expected) in [
            ("_ZN2ns5Queue3popEi", "ns::Queue::pop"),
            ("_ZN2ns3getIiEET_v.isra.0.cold", "ns::get<int>"),
            ("_ZN3std6thread5sleep17h0123456789abcdefE", "std::thread::sleep"),
            ("_RNvCs1234_7mycrate4wait", "mycrate::wait"),
            ("$s4main5outeryyF", "main.outer"),
            ("descend.constprop.0", "descend"),
            ("main.outer", "main.outer"),
            ("f", "f"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(demangle(mangled), expected);
        }
    }
}

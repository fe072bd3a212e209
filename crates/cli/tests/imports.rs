//! The files of each crate import one way.
//!
//! A file imports another when it names a path into it, in a `use` or anywhere else; `mod child;` alone does not. So a
//! child that takes an item from its parent is in a circle if the parent uses the child, or exports its items again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path, such as a module's from its crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Mentions {
    /// Each path, with the module in which it stands.
    paths: Vec<(Segments, Segments)>,
    /// The modules that are declared as files of their own.
    children: Vec<Segments>,
}

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    token.is_some_and(|token| !matches!(token, TokenTree::Group(_)) && token.to_string() == text)
}

fn joined(start: &[String], rest: impl IntoIterator<Item = String>) -> Segments {
    start.iter().cloned().chain(rest).collect()
}

impl Mentions {
    /// `prefix` is what stands before the braces of a `use`.
    fn scan(&mut self, stream: TokenStream, module: &[String], prefix: &[String]) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut path = prefix.to_vec();
        for (index, token) in tokens.iter().enumerate() {
            let before = |count| tokens.get(index.checked_sub(count)?);
            let declared = || joined(module, before(1).map(TokenTree::to_string));
            let goes_on = is(tokens.get(index + 1), ":") && is(tokens.get(index + 2), ":");
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => continue,
                TokenTree::Ident(name) if goes_on => {
                    path.push(name.to_string());
                    continue;
                }
                TokenTree::Group(body) if is(before(2), "mod") => self.scan(body.stream(), &declared(), &[]),
                TokenTree::Group(_) if is(before(1), "pub") => {}
                TokenTree::Group(list) if list.delimiter() == Delimiter::Brace => {
                    self.scan(list.stream(), module, &path)
                }
                TokenTree::Group(group) => self.scan(group.stream(), module, &[]),
                _ if is(before(2), "mod") => self.children.push(declared()),
                _ if path.is_empty() || is(Some(token), ",") || is(Some(token), "as") || is(before(1), "as") => {}
                _ => self.paths.push((module.to_vec(), joined(&path, [token.to_string()]))),
            }
            path = prefix.to_vec();
        }
    }
}

/// From the crate's root. `imported` has the modules that the file has brought in by name.
fn absolute(module: &[String], path: &[String], imported: &BTreeMap<String, Segments>) -> Segments {
    let mut found = module.to_vec();
    for (index, segment) in path.iter().enumerate() {
        match (segment.as_str(), imported.get(segment).filter(|_| index == 0)) {
            ("crate", _) => found.clear(),
            ("super", _) => _ = found.pop(),
            ("self", _) => {}
            (_, Some(module)) => found.clone_from(module),
            _ => found.push(segment.clone()),
        }
    }
    found
}

/// The imports that lie on a circle, as `a.rs -> b.rs`, given the text of each file under a crate's `src`.
fn circles(sources: &BTreeMap<String, String>) -> Vec<String> {
    let module_of = |file: &str| -> Segments {
        let parts = file.trim_end_matches(".rs").split('/');
        parts.filter(|part| *part != "mod" && !matches!(file, "lib.rs" | "main.rs")).map(String::from).collect()
    };
    let files: BTreeMap<_, _> = sources.keys().map(|file| (module_of(file), file)).collect();
    let scan = |(module, file): (&Segments, &&String)| {
        let mut mentions = Mentions::default();
        mentions.scan(sources[*file].parse().unwrap(), module, &[]);
        mentions
    };
    let mentions: Vec<_> = files.iter().map(scan).collect();
    let modules: BTreeSet<_> = mentions.iter().flat_map(|found| &found.children).chain(files.keys()).collect();

    let mut imports = BTreeSet::new();
    for (&from, mentions) in files.values().zip(&mentions) {
        let paths = |imported| mentions.paths.iter().map(move |(module, path)| absolute(module, path, imported));
        let none = BTreeMap::new();
        let named = paths(&none).filter(|path| modules.contains(path));
        let imported = named.filter_map(|module| Some((module.last()?.clone(), module))).collect();
        for path in paths(&imported) {
            let module = (0..=path.len()).rev().map(|length| path[..length].to_vec()).find(|at| modules.contains(at));
            imports
                .extend(module.and_then(|module| files.get(&module)).filter(|&&to| to != from).map(|&to| (from, to)));
        }
    }
    let leads_to = |start: &String, goal: &String| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(file) = next.pop() {
            next.extend(imports.iter().filter(|&&(from, to)| from == file && seen.insert(to)).map(|import| import.1));
        }
        seen.contains(goal)
    };
    imports.iter().filter(|(from, to)| leads_to(to, from)).map(|(from, to)| format!("{from} -> {to}")).collect()
}

fn read_sources(root: &Path, folder: &Path, sources: &mut BTreeMap<String, String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            read_sources(root, &path, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(root).unwrap().display().to_string();
            sources.insert(name, std::fs::read_to_string(&path).unwrap());
        }
    }
}

#[test]
fn no_crate_has_a_circle() {
    let mut failures = Vec::new();
    for folder in Path::new(env!("CARGO_MANIFEST_DIR")).join("..").read_dir().unwrap().map(Result::unwrap) {
        let (name, root, mut sources) = (folder.file_name(), folder.path().join("src"), BTreeMap::new());
        read_sources(&root, &root, &mut sources);
        let found = circles(&sources);
        failures.extend((!found.is_empty()).then(|| format!("in {}:\n  {}", name.display(), found.join("\n  "))));
    }
    assert!(failures.is_empty(), "these imports lie on circles, {}", failures.join("\n"));
}

#[test]
fn circles_are_found_however_a_path_is_written() {
    let with = |child: &str| {
        let parent = "mod b; mod c; pub struct A; fn f() { b::g() }";
        let sources = [("lib.rs", "mod a;"), ("a/mod.rs", parent), ("a/b.rs", child), ("a/c.rs", "pub struct C;")];
        circles(&sources.map(|(file, text)| (file.into(), text.into())).into())
    };
    for child in [
        "use super::A;",
        "use super::*;",
        "use crate::{a::{c::C, A as B}};",
        "fn g() { println!(\"{:?}\", crate::a::A) }",
        "mod tests { use super::super::A; }",
    ] {
        assert_eq!(with(child), ["a/b.rs -> a/mod.rs", "a/mod.rs -> a/b.rs"], "{child}");
    }
    for child in [
        "use super::{c, c::C as D};",
        "/// [`super::A`]\npub(in crate::a) const S: &str = \"super::A\";",
        "mod tests { use super::*; }",
    ] {
        assert_eq!(with(child), [""; 0], "{child}");
    }
}

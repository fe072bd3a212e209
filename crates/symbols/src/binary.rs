//! One binary with all the sources of names for it. Each source is read when it is first needed.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use crate::debug_files::{self, Files, Search};
use crate::demangle::demangle;
use crate::dwarf::DebugInfo;
use crate::elf::Elf;
use crate::go::GoFrame;
use crate::go::Pclntab;
use crate::place::Place;
use crate::table::Symbol;
use crate::table::SymbolTable;

/// The best that a binary's names get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    None,
    Exported,
    Functions,
    Lines,
}

/// All addresses are the file's own, before the loader's bias. A file that has changed gives no more answers.
pub struct Binary {
    pub elf: Elf,
    path: PathBuf,
    files: Arc<dyn Files>,
    exported: Option<SymbolTable>,
    separate: OnceLock<Option<(Elf, PathBuf)>>,
    supplement: OnceLock<Option<Elf>>,
    unanswered: OnceLock<String>,
    internal: OnceLock<Option<SymbolTable>>,
    debug_info: OnceLock<Option<Mutex<DebugInfo>>>,
    go: OnceLock<Option<Pclntab>>,
}

impl Binary {
    /// `bias` matters only if the file was rebuilt from memory.
    pub fn new(elf: Elf, path: PathBuf, bias: u64, files: Arc<dyn Files>) -> Self {
        let (separate, supplement, unanswered, internal, debug_info, go) = Default::default();
        let exported = SymbolTable::dynamic(&elf, bias);
        Self { elf, path, files, exported, separate, supplement, unanswered, internal, debug_info, go }
    }

    /// Why a debug file that was wanted gives no names, in words for the user.
    pub fn debug_file_problem(&self) -> Option<&str> {
        let changed = self.has_debug_file_changed().then_some("its debug file was changed while it was being read");
        changed.or(self.unanswered.get().map(String::as_str))
    }

    fn has_debug_file_changed(&self) -> bool {
        let separate = self.separate.get().into_iter().flatten().map(|(elf, _)| elf);
        separate.chain(self.supplement.get().into_iter().flatten()).any(Elf::has_changed)
    }

    /// An answer from the binary itself, unless that has changed.
    pub fn if_unchanged<T>(&self, answer: Option<T>) -> Option<T> {
        answer.filter(|_| !self.elf.has_changed())
    }

    /// The same for one that may be from its debug files.
    pub fn if_all_unchanged<T>(&self, answer: Option<T>) -> Option<T> {
        self.if_unchanged(answer).filter(|_| !self.has_debug_file_changed())
    }

    fn find<T>(&self, find: impl FnOnce(&mut Search) -> Option<T>) -> Option<T> {
        let mut search = Search::new(&*self.files);
        let found = find(&mut search);
        if let (None, Some(place)) = (&found, search.unanswered) {
            self.unanswered.get_or_init(|| place);
        }
        found
    }

    /// The binary if it has the section, or else its debug file if that has.
    pub fn holder_of(&self, section: &str) -> Option<&Elf> {
        self.holder(section).map(|(elf, _)| elf)
    }

    fn holder(&self, section: &str) -> Option<(&Elf, &PathBuf)> {
        if self.elf.has(section) {
            return Some((&self.elf, &self.path));
        }
        let find = || self.find(|search| search.separate(&self.elf, &self.path));
        let (elf, path) = self.separate.get_or_init(find).as_ref()?;
        elf.has(section).then_some((elf, path))
    }

    fn internal(&self) -> Option<&SymbolTable> {
        let find = || match self.holder_of(".symtab") {
            Some(elf) => SymbolTable::full(elf),
            None => SymbolTable::partial(&debug_files::mini_debug_info(&self.elf)?),
        };
        self.internal.get_or_init(find).as_ref()
    }

    /// Ask [`Self::if_unchanged`] about what is read from it.
    pub fn go(&self) -> Option<&Pclntab> {
        self.go.get_or_init(|| Pclntab::find(&self.elf, || Some(self.symbol("runtime.text")?.address))).as_ref()
    }

    fn debug_info(&self) -> Option<&Mutex<DebugInfo>> {
        let load = || {
            let (elf, path) = self.holder(".debug_info")?;
            let supplement = self.supplement.get_or_init(|| self.find(|search| search.supplement(elf, path)));
            DebugInfo::load(elf, supplement.as_ref()).map(Mutex::new)
        };
        self.debug_info.get_or_init(load).as_ref()
    }

    /// Exported symbols come first: they are few, and theirs are the public names.
    fn search<T>(&self, search: impl Fn(&SymbolTable) -> Option<T>) -> Option<T> {
        let exported = self.if_unchanged(self.exported.as_ref().and_then(&search));
        exported.or_else(|| self.if_all_unchanged(search(self.internal()?)))
    }

    /// A symbol of size 0 is only the nearest one before the address; the caller judges whether it reaches that far.
    pub fn function_at(&self, address: u64) -> Option<Symbol> {
        self.search(|table| table.function_at(address))
    }

    pub fn object_at(&self, address: u64) -> Option<Symbol> {
        self.search(|table| table.object_at(address))
    }

    /// The variables in its full table whose names begin so.
    pub fn objects_beginning(&self, prefix: &str) -> Vec<Symbol> {
        self.if_all_unchanged(self.internal().map(|table| table.objects_beginning(prefix))).unwrap_or_default()
    }

    pub fn symbol(&self, name: &str) -> Option<Symbol> {
        self.search(|table| table.named(name))
    }

    /// Opens no other file.
    pub fn exported_symbol(&self, name: &str) -> Option<Symbol> {
        self.if_unchanged(self.exported.as_ref()?.named(name))
    }

    pub fn go_frame(&self, address: u64) -> Option<GoFrame> {
        self.if_unchanged(self.go()?.frame(address))
    }

    pub fn is_go(&self) -> bool {
        self.go().is_some()
    }

    /// The functions at an address, innermost first and at least one. `symbol` names the last, if it is given.
    pub fn places(&self, address: u64, symbol: Option<&Symbol>) -> Vec<Place> {
        if let Some(places) = self.if_unchanged(self.go().and_then(|go| go.places(address))) {
            return places;
        }
        let places = self.debug_info().and_then(|info| Some(info.lock().ok()?.places(address)));
        let mut places = self.if_all_unchanged(places).unwrap_or_default();
        let mut outermost = places.pop().unwrap_or_default();
        outermost.function = symbol.map(|symbol| demangle(&symbol.name)).or(outermost.function);
        places.push(outermost);
        places
    }

    pub fn detail(&self) -> Detail {
        if self.is_go() || self.holder_of(".debug_line").is_some() {
            Detail::Lines
        } else if self.internal().is_some() {
            Detail::Functions
        } else if self.exported.is_some() {
            Detail::Exported
        } else {
            Detail::None
        }
    }
}

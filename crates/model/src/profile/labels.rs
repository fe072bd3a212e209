//! What each thread is called in a profile.

use rustc_hash::FxHashMap;

use super::{Naming, Profile};
use crate::frame::Name;

impl Profile {
    /// Each thread's label: its name, or its entry function if the name is only its creator's.
    pub fn labels(&self) -> Vec<Name> {
        // Threads are listed oldest first, so the first to bear a name is the one that the others may have it from.
        let mut first_bearers = FxHashMap::default();
        let labels = self.threads.iter().map(|thread| {
            let first = *first_bearers.entry((thread.process, &thread.name)).or_insert(thread);
            let inherited = match thread.naming {
                Naming::Own => false,
                Naming::Inherited => true,
                Naming::Unknown => first.tid != thread.tid && first.entry != thread.entry,
            };
            match (inherited, &thread.entry) {
                (false, _) => thread.name.clone(),
                (true, Some(entry)) => entry.clone(),
                (true, None) => "[unnamed thread]".into(),
            }
        });
        labels.collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::profile::*;

    #[test]
    fn only_a_name_of_its_own_labels_a_thread() {
        let mut profile = Profile::new(Measure::samples("samples", None));
        let threads = [
            ("loop", Naming::Unknown, Some("event_loop"), "loop"),
            ("loop", Naming::Unknown, Some("worker"), "worker"),
            ("pool", Naming::Unknown, Some("worker"), "pool"),
            ("pool", Naming::Unknown, Some("worker"), "pool"),
            ("pool", Naming::Own, Some("other"), "pool"),
            ("orphan", Naming::Inherited, Some("worker"), "worker"),
            ("loop", Naming::Inherited, None, "[unnamed thread]"),
        ];
        let process = profile.add_process(Process::default());
        for (tid, (name, naming, entry, _)) in (1..).zip(threads) {
            profile.add_thread(Thread { naming, entry: entry.map(Into::into), ..Thread::named(process, tid, name) });
        }
        assert_eq!(profile.labels(), threads.map(|thread| thread.3.into()));
    }
}

//! Reading one process, once or over a watch.

use std::time::Instant;

use super::ends::Ends;
use super::error::Error;
use super::liveness::{EXEC_TIME, MOST_RESTARTS, comes_back};
use super::options::Selection;
use super::outcome::Outcome;
use super::process::{LiveProcess, OUT_OF_TIME};
use super::shared::Shared;

pub fn process(shared: &Shared, pid: u32, selection: &Selection, deadline: Instant) -> Result<Outcome, Error> {
    for _ in 0..MOST_RESTARTS {
        let read = |process: LiveProcess| match shared.options.watch {
            Some(duration) => process.watch(duration),
            None => process.read_once(selection),
        };
        let outcome = LiveProcess::open(shared, pid, deadline).and_then(read);
        match outcome.as_ref().map_or_else(Some, |outcome| outcome.shortfall.as_ref()) {
            Some(Error::Replaced) => std::thread::sleep(EXEC_TIME),
            Some(Error::Missing | Error::Exited | Error::ExitedInWatch | Error::Zombie(_)) if comes_back(pid) => {}
            // It was there when it was asked for.
            Some(Error::Missing) => return Err(Error::Exited),
            _ => return outcome,
        }
    }
    Err(Error::Replaced)
}

impl LiveProcess<'_> {
    fn read_once(mut self, selection: &Selection) -> Result<Outcome, Error> {
        let (ids, readings) = self.read_threads(selection, &[])?;
        let mut process = self.name(&ids, &readings, true);
        process.is_excerpt = !selection.is_all();
        if process.is_excerpt {
            process.routines.retain(|routine| readings.iter().any(|reading| Some(reading.tid) == routine.tid));
        }
        self.describe_waits(&mut process.threads, &readings, true);
        self.reader.python.iter_mut().for_each(|python| python.add_tasks(&self.reader.space, &mut process));
        super::gpu::add(self.reader.shared, &self.reader.space, &mut process);
        let missing = selection.tids.iter().find(|&&tid| readings.iter().all(|reading| reading.tid != tid));
        let shortfall = match (self.check_unchanged(), missing) {
            (Err(Error::Exited), _) if readings.iter().any(|reading| !reading.walk.frames.is_empty()) => {
                Some(Error::Exited)
            }
            (Err(error), _) => return Err(error),
            (_, Some(&tid)) if readings.is_empty() => return Err(Error::NoThread(tid)),
            (_, Some(&tid)) => Some(Error::NoThread(tid)),
            _ => readings
                .iter()
                .any(|reading| reading.unread.as_deref() == Some(OUT_OF_TIME))
                .then_some(Error::Unfinished),
        };
        Ok(Outcome { process, shortfall, ends: Ends::ids_only(&self, &readings) })
    }
}

//! The other ends of pipes and sockets in a job that has ended, from the descriptors that it was last seen with.

use model::Holder;
use rustc_hash::FxHashMap;

use super::error::Error;
use super::holders::End;
use super::outcome::Outcome;

/// Settles the waits that it can. Any process that lives, or whose descriptors are not known, might hold an end too.
pub fn join(outcomes: &mut [Outcome]) {
    let mut holders = FxHashMap::<_, Vec<Holder>>::default();
    for Outcome { process, shortfall, ends } in &*outcomes {
        let (Some(Error::ExitedInWatch), Some(held)) = (shortfall, &ends.held) else { return };
        for End { link, direction } in held {
            holders.entry((link.clone(), *direction)).or_default().push(Holder::Process(process.pid));
        }
    }
    for Outcome { process, ends, .. } in outcomes {
        for (index, wanted) in &mut ends.wanted {
            let Some(blocker) = process.threads[*index].wait.as_mut().and_then(|wait| wait.on.as_mut()) else {
                continue;
            };
            wanted.retain(|end| {
                let found = holders.get(&(end.link.clone(), end.direction));
                blocker.holders.extend(found.into_iter().flatten().cloned());
                found.is_none()
            });
        }
    }
}

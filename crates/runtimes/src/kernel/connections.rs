//! A client that has asked a server on this host waits for the thread that has its connection.

use facts::{Actor, Facts, Id, Nature, Party};
use model::Connection;
use rustc_hash::FxHashMap;

use crate::blocker;

pub fn explain(facts: &mut Facts) {
    let requests: Vec<_> = facts.actors.iter().enumerate().filter_map(|(id, it)| Some((id, request(it)?))).collect();
    let mut handlers = FxHashMap::<_, Vec<Id>>::default();
    for (id, actor) in facts.actors.iter().enumerate().take_while(|_| !requests.is_empty()) {
        actor.thread.sockets.iter().for_each(|&it| handlers.entry((&actor.process.host, it)).or_default().push(id));
    }
    for (id, connection) in requests {
        let mut found = connection.peer.and_then(|peer| handlers.get(&(&facts.actors[id].process.host, peer)).cloned());
        // The thread that accepted the connection may still have it in a variable.
        found.iter_mut().for_each(|found| found.retain(|&it| facts.actors[it].listens.is_none()));
        let Some(wait) = &mut facts.actors[id].wait else { continue };
        wait.nature = Nature::Reply;
        wait.is_inferred = true;
        if let Some(found) = found.filter(|found| !found.is_empty()) {
            wait.parties = found.into_iter().map(Party::Actor).collect();
        }
    }
}

fn request<'a>(actor: &Actor<'a>) -> Option<&'a Connection> {
    let is_local = |party: &Party| matches!(party, Party::Process(_));
    actor.wait.as_ref().filter(|wait| wait.nature == Nature::Input && wait.parties.iter().all(is_local))?;
    blocker::of(actor.thread).filter(|on| on.on_server)?.connection.as_deref().filter(|it| it.awaits_reply())
}

//! The other end of a Unix socket, which /proc does not tell (sock_diag(7)).

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;

use crate::descriptors::{Shortage, opening};
use crate::proc::Dir;
use crate::result::descriptor;

const SOCK_DIAG_BY_FAMILY: u32 = 20;
const UDIAG_SHOW_PEER: u32 = 4;
const UNIX_DIAG_PEER: u32 = 2;
/// `nlmsghdr` and `unix_diag_msg`, in words, and the place of the inode among them.
const REPLY_HEAD: usize = 8;
const REPLY_INODE: usize = 5;

/// The inode of each connected socket, with that of its other end. Asking for one makes the kernel search them all.
pub fn unix_peers(process: &Dir) -> io::Result<Vec<(u64, u64)>> {
    let mut socket = socket_beside(process)?;
    let header = [40, SOCK_DIAG_BY_FAMILY | ((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u32) << 16, 0, 0];
    // `unix_diag_req`: family, states, no inode, what to show, and no cookie.
    let request = [libc::AF_UNIX as u32, !0, 0, UDIAG_SHOW_PEER, !0, !0];
    socket.write_all(&header.into_iter().chain(request).flat_map(u32::to_le_bytes).collect::<Vec<_>>())?;

    let (mut peers, mut replies) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let length = socket.read(&mut replies)?;
        let words: Vec<_> = replies[..length].as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
        let mut rest = &words[..];
        while let Some(&size) = rest.first() {
            let reply = rest.split_off(..size.div_ceil(4) as usize).filter(|reply| reply.len() >= REPLY_HEAD);
            let Some(reply) = reply.filter(|reply| reply[1] & 0xffff == SOCK_DIAG_BY_FAMILY) else { return Ok(peers) };
            // Every attribute here takes two words.
            let peer = reply[REPLY_HEAD..].chunks_exact(2).find(|attribute| attribute[0] >> 16 == UNIX_DIAG_PEER);
            peers.extend(peer.filter(|peer| peer[1] != 0).map(|peer| (reply[REPLY_INODE].into(), peer[1].into())));
        }
    }
}

/// In the process's network namespace if we may enter it, and else in our own.
fn socket_beside(process: &Dir) -> io::Result<File> {
    let open = || {
        if let Ok(namespace) = process.open("ns/net") {
            // SAFETY: takes no pointer, and changes only this thread, which ends here.
            unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) };
        }
        let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: the call returns a new descriptor.
        opening(|| unsafe { descriptor(libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_SOCK_DIAG)) })
    };
    let socket = std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, open).map(|t| t.join()))?;
    Ok(socket.map_err(|_| io::Error::other("the thread failed"))?.inspect_err(Shortage::note)?.into())
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_pairs_ends_lead_to_each_other() {
        let (left, right) = std::os::unix::net::UnixStream::pair().unwrap();
        let files = [left, right].map(|end| File::from(OwnedFd::from(end)));
        let [left, right] = [&files[0], &files[1]].map(|file| file.metadata().unwrap().ino());
        let peers = unix_peers(&Dir::of(std::process::id()).unwrap()).unwrap();
        assert!(peers.contains(&(left, right)) && peers.contains(&(right, left)));
    }
}

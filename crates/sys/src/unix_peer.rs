//! The other end of a Unix socket, which /proc does not tell (sock_diag(7)).

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;

use crate::descriptor;
use crate::proc::Dir;

const SOCK_DIAG_BY_FAMILY: u32 = 20;
const UDIAG_SHOW_PEER: u32 = 4;
const UNIX_DIAG_PEER: u32 = 2;
/// `nlmsghdr` and `unix_diag_msg`, in words.
const REPLY_HEAD: usize = 8;

pub struct UnixPeers(File);

impl UnixPeers {
    /// Asks in the process's network namespace if we may enter it, and else in our own.
    pub fn of(process: &Dir) -> io::Result<Self> {
        let open = || {
            if let Ok(namespace) = process.open("ns/net") {
                // SAFETY: takes no pointer, and changes only this thread, which ends here.
                unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) };
            }
            let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
            // SAFETY: the call returns a new descriptor.
            unsafe { descriptor(libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_SOCK_DIAG)) }
        };
        let socket =
            std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, open).map(|t| t.join()))?;
        Ok(Self(socket.map_err(|_| io::Error::other("the thread failed"))??.into()))
    }

    /// The inode of the socket that this one is connected to.
    pub fn peer(&self, inode: u64) -> Option<u64> {
        let header = [40, SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0];
        // `unix_diag_req`: family, states, inode, what to show, and no cookie.
        let request = [libc::AF_UNIX as u32, !0, inode.try_into().ok()?, UDIAG_SHOW_PEER, !0, !0];
        let bytes: Vec<u8> = header.into_iter().chain(request).flat_map(u32::to_le_bytes).collect();
        (&self.0).write_all(&bytes).ok()?;
        let mut reply = [0; 256];
        let length = (&self.0).read(&mut reply).ok()?;
        let words: Vec<_> = reply[..length].as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
        (words.get(1)? & 0xffff == SOCK_DIAG_BY_FAMILY).then_some(())?;
        // Every attribute here takes two words.
        let peer = words.get(REPLY_HEAD..)?.chunks_exact(2).find(|attribute| attribute[0] >> 16 == UNIX_DIAG_PEER)?;
        Some(peer[1].into()).filter(|&peer| peer != 0)
    }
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
        let peers = UnixPeers::of(&Dir::of(std::process::id()).unwrap()).unwrap();
        assert_eq!([peers.peer(left), peers.peer(0), peers.peer(right)], [Some(right), None, Some(left)]);
    }
}

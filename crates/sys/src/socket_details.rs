//! What /proc does not tell of sockets (sock_diag(7)): a Unix socket's other end, and a TCP connection's traffic.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TcpDetails {
    pub send_queue: u32,
    pub receive_queue: u32,
    /// Absent if no data has gone that way.
    pub sent_ms_ago: Option<u32>,
    pub received_ms_ago: Option<u32>,
}

/// Asks about single connections in a process's network namespace.
pub struct TcpQuery(File);

impl TcpQuery {
    pub fn beside(process: &Dir) -> io::Result<Self> {
        socket_beside(process).map(Self)
    }

    pub fn details(&self, local: SocketAddr, remote: SocketAddr) -> Option<TcpDetails> {
        const INET_DIAG_INFO: u32 = 2;
        /// `nlmsghdr` and `inet_diag_msg` in words, and the place of the two queues among them.
        const HEAD: usize = 22;
        const QUEUES: usize = 18;
        let address = |address: SocketAddr| match address.ip() {
            IpAddr::V4(four) => [&four.octets()[..], &[0; 12]].concat(),
            IpAddr::V6(six) => six.octets().into(),
        };
        let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let family = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        // `inet_diag_req_v2`: family, protocol and extensions; states; the two ends; any interface, and no cookie.
        let kind = family as u32 | (libc::IPPROTO_TCP as u32) << 8 | 1 << (16 + INET_DIAG_INFO - 1);
        let head = words(&[72, SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0, kind, !0]);
        let ports = [local.port().to_be_bytes(), remote.port().to_be_bytes()].concat();
        (&self.0).write_all(&[head, ports, address(local), address(remote), words(&[0, !0, !0])].concat()).ok()?;

        let mut reply = [0; 4096];
        let length = (&self.0).read(&mut reply).ok()?;
        let reply: Vec<_> = reply[..length].as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
        let mut rest = reply.get(HEAD..).filter(|_| reply[1] & 0xffff == SOCK_DIAG_BY_FAMILY)?;
        let info = loop {
            let attribute = rest.split_off(..(rest.first()? & 0xffff).div_ceil(4).max(1) as usize)?;
            if attribute[0] >> 16 == INET_DIAG_INFO {
                break &attribute[1..];
            }
        };
        // In `tcp_info`: the ages of the last data each way, and the counts of segments with data.
        let age = |time: usize, count: usize| info.get(time).copied().filter(|_| info.get(count) != Some(&0));
        let (receive_queue, send_queue) = (reply[QUEUES], reply[QUEUES + 1]);
        Some(TcpDetails { send_queue, receive_queue, sent_ms_ago: age(11, 39), received_ms_ago: age(13, 38) })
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
    fn a_connection_tells_its_traffic() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.write_all(b"hello").unwrap();
        let server = listener.accept().unwrap().0;
        server.peek(&mut [0]).unwrap();
        let query = TcpQuery::beside(&Dir::of(std::process::id()).unwrap()).unwrap();
        let [asks, answers] = [client, server]
            .each_ref()
            .map(|end| query.details(end.local_addr().unwrap(), end.peer_addr().unwrap()).unwrap());
        assert!(asks.sent_ms_ago.is_some() && asks.received_ms_ago.is_none(), "{asks:?}");
        assert!(answers.receive_queue == 5 && answers.sent_ms_ago.is_none(), "{answers:?}");
    }

    #[test]
    fn a_pairs_ends_lead_to_each_other() {
        let (left, right) = std::os::unix::net::UnixStream::pair().unwrap();
        let files = [left, right].map(|end| File::from(OwnedFd::from(end)));
        let [left, right] = [&files[0], &files[1]].map(|file| file.metadata().unwrap().ino());
        let peers = unix_peers(&Dir::of(std::process::id()).unwrap()).unwrap();
        assert!(peers.contains(&(left, right)) && peers.contains(&(right, left)));
    }
}

//! The socket tables under `/proc/PID/net`.

use std::net::{IpAddr, SocketAddr};

const TCP_LISTEN: &str = "0A";
const UNIX_ACCEPTS: &str = "00010000";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
    Unix,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Socket {
    pub inode: u64,
    pub protocol: Protocol,
    /// An address and port, a path, or empty.
    pub local: String,
    pub remote: Option<String>,
    pub listening: bool,
}

pub(super) fn from_tables(read: impl Fn(&str) -> String) -> Vec<Socket> {
    use Protocol::*;
    let mut sockets = Vec::new();
    for (table, protocol) in [("tcp", Tcp), ("tcp6", Tcp), ("udp", Udp), ("udp6", Udp), ("unix", Unix)] {
        sockets.extend(read(table).lines().skip(1).filter_map(|line| parse(line, protocol)));
    }
    sockets
}

fn parse(line: &str, protocol: Protocol) -> Option<Socket> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    if protocol == Protocol::Unix {
        let (inode, local) = (fields.get(6)?.parse().ok()?, fields[7..].join(" "));
        return Some(Socket { inode, protocol, local, remote: None, listening: fields[3] == UNIX_ACCEPTS });
    }
    Some(Socket {
        inode: fields.get(9)?.parse().ok()?,
        protocol,
        local: address(fields[1])?.to_string(),
        remote: address(fields[2]).filter(|remote| remote.port() != 0).map(|remote| remote.to_string()),
        listening: fields[3] == TCP_LISTEN,
    })
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let words = host.as_bytes().chunks(8).map(|word| u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok());
    let bytes = words.map(|word| Some(word?.to_ne_bytes())).collect::<Option<Vec<_>>>()?.concat();
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_families_name_one_endpoint_alike() {
        assert_eq!(address("0100007F:1F90").unwrap().to_string(), "127.0.0.1:8080");
        assert_eq!(address("0000000000000000FFFF00000100007F:1F90"), address("0100007F:1F90"));
        assert_eq!(address("00000000000000000000000001000000:0050").unwrap().to_string(), "[::1]:80");
    }
}

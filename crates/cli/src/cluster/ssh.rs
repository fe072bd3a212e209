//! Reaching a host with the user's own ssh, whose configuration is written for logins.

use std::process::Command;
use std::time::Duration;

use super::hosts::Host;

const SETTINGS: [&str; 4] = [
    // A prompt for a password would hold the host until the deadline.
    "BatchMode=yes",
    // A port that a login has forwarded already would fail ours.
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    // We may share a login's connection, but none may come to depend on ours, which is killed at the deadline.
    "ControlMaster=no",
];

#[derive(Clone, Copy)]
pub enum Ssh {
    Current,
    /// Before OpenSSH 7.6, which brought `RemoteCommand`.
    Old,
}

impl Ssh {
    pub fn command(self, host: &Host, words: &[String], timeout: Duration) -> Command {
        let mut ssh = Command::new("ssh");
        // A terminal would garble the reply.
        ssh.args(["-T", "-x"]).args(SETTINGS.iter().flat_map(|setting| ["-o", setting]));
        if let Self::Current = self {
            ssh.args(["-o", "RemoteCommand=none"]);
        }
        // A host that is down gives up its place to the next.
        ssh.args(["-o", &format!("ConnectTimeout={}", (timeout.as_secs() / 2).max(1)), "--", host.name()]);
        ssh.arg(shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default());
        ssh
    }

    pub fn is_old(complaint: &str) -> bool {
        complaint.to_lowercase().contains("bad configuration option: remotecommand")
    }
}

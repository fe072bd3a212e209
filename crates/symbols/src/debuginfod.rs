//! A debuginfod client that shares its cache with elfutils and gdb.

use std::env::{var, var_os};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ureq::tls::{RootCerts, TlsConfig};

use crate::elf::LARGEST_SECTION;
use crate::text::hex;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

pub struct Debuginfod {
    cache: PathBuf,
    state: Mutex<State>,
    is_interrupted: fn() -> bool,
}

struct State {
    /// A server that fails is dropped, so that a host without a network pays for it once.
    servers: Vec<String>,
    time_left: Duration,
    problems: Vec<String>,
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server. All downloads together take no longer than `budget`.
    pub fn from_environment(budget: Duration) -> Option<Self> {
        let urls = var("DEBUGINFOD_URLS").ok()?;
        // The variable may also hold policy words such as `ima:ignore`.
        let servers: Vec<_> = urls.split_whitespace().filter(|url| url.contains("://")).map(String::from).collect();
        let folder = |name| var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        let cache = folder("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client")))?;
        let state = State { servers, time_left: budget, problems: Vec::new() };
        (!state.servers.is_empty()).then(|| Self { cache, state: Mutex::new(state), is_interrupted: || false })
    }

    /// No download is waited for once this holds.
    pub fn until(self, is_interrupted: fn() -> bool) -> Self {
        Self { is_interrupted, ..self }
    }

    /// Where the cache has a debug file, or would.
    pub fn cached(&self, build_id: &[u8]) -> PathBuf {
        self.cache.join(hex(build_id)).join("debuginfo")
    }

    /// The path of the debug file in the cache, after downloading it if need be.
    pub fn fetch(&self, build_id: &[u8]) -> Option<PathBuf> {
        let path = self.cached(build_id);
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let State { servers, time_left, problems } = &mut *state;
        // elfutils marks a miss with an empty file.
        let is_cached = || path.metadata().is_ok_and(|file| file.len() > 0);
        servers.retain(|server| {
            if is_cached() {
                return true;
            }
            let started = Instant::now();
            let url = format!("{}/buildid/{}/debuginfo", server.trim_end_matches('/'), hex(build_id));
            let result = self.download_aside(url, path.clone(), *time_left);
            *time_left = time_left.saturating_sub(started.elapsed());
            match result {
                Ok(()) | Err(ureq::Error::StatusCode(404)) => true,
                Err(error) => {
                    // The address may hold a password.
                    let host = server.rsplit('@').next().unwrap_or_default();
                    problems.push(format!("debuginfod at {host} failed ({error}); some names may be missing"));
                    false
                }
            }
        });
        is_cached().then_some(path)
    }

    fn download_aside(&self, url: String, path: PathBuf, timeout: Duration) -> Result<(), ureq::Error> {
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn(move || _ = sender.send(download(&url, &path, timeout)))?;
        loop {
            match receiver.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) if !(self.is_interrupted)() => {}
                result => return result.unwrap_or_else(|_| Err(io::Error::other("interrupted").into())),
            }
        }
    }

    /// What went wrong since the last call, in words for the user.
    pub fn take_problems(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner).problems)
    }
}

#[allow(deprecated, reason = "the other TLS provider takes minutes to build, for post-quantum key exchange alone")]
fn download(url: &str, path: &Path, timeout: Duration) -> Result<(), ureq::Error> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(timeout.max(Duration::from_millis(1))));
    let mut response = config.build().new_agent().get(url).call()?;
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut response.body_mut().with_config().limit(LARGEST_SECTION).reader(), &mut file)?;
    file.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

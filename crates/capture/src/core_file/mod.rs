//! Core files, from the kernel and from gdb's `gcore`.

mod layout;
mod origin;
mod start;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use layout::CoreError;
use layout::{Layout, ThreadNote};
use model::{Contents, Failure, Process, Snapshot};
use origin::Core;
use symbols::Debuginfod;
use sys::files::{RegularFile, Root};
use sys::proc::Syscall;
use unwind::{Unwinder, arch};

use crate::dump::describe::{Look, Stacks, describe};
use crate::dump::ids::Ids;
use crate::dump::python::PythonReader;
use crate::dump::python_stack::PythonStack;
use crate::dump::rank;
use crate::dump::reading::Reading;
use crate::space::{AddressSpace, DebugFiles, MappedFile, Modules};

const DOWNLOAD_TIME: Duration = Duration::from_secs(30);

/// The signals that end a process with a core. gdb's own stop is not among them.
const FATAL: [(i32, &str); 9] = [
    (libc::SIGQUIT, "SIGQUIT"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGABRT, "SIGABRT"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGXCPU, "SIGXCPU"),
    (libc::SIGXFSZ, "SIGXFSZ"),
    (libc::SIGSYS, "SIGSYS"),
];

/// Reads each binary once for all the cores that it opens.
pub struct CoreReader {
    sysroot: Option<PathBuf>,
    locals: bool,
    modules: Arc<Modules>,
    servers: Option<Arc<Debuginfod>>,
}

impl CoreReader {
    pub fn new(sysroot: Option<PathBuf>, locals: bool) -> Self {
        let servers = Debuginfod::from_environment(DOWNLOAD_TIME).map(Arc::new);
        Self { sysroot, locals, modules: Arc::default(), servers }
    }

    /// A core that is cut off gives what is left, and a failure that says so.
    pub fn read(&self, path: &Path) -> Result<Snapshot, CoreError> {
        let file = Arc::new(MappedFile(RegularFile::open(path)?.map()?));
        let snapshot = self.read_mapped(path, &file);
        if file.has_changed() { Err(CoreError::Changed) } else { snapshot }
    }

    fn read_mapped(&self, path: &Path, file: &Arc<MappedFile>) -> Result<Snapshot, CoreError> {
        let layout = Layout::parse(file.clone())?;
        let root = self.sysroot.as_deref().map(Root::at).transpose()?.map(Arc::new);
        let folders = self.sysroot.iter().cloned().chain(path.parent().map(Path::to_owned)).collect();
        let core = Arc::new(Core::new(layout, folders, Arc::new(DebugFiles { root, servers: self.servers.clone() })));
        let mut space = AddressSpace::new(core.clone(), self.modules.clone());
        core.mappings().into_iter().for_each(|mapping| space.insert(mapping));

        let (notes, start) = (&core.layout.notes, start::read(&core.layout).unwrap_or_default());
        let written = file.0.metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let host = |name: &str| start.environment.iter().find_map(|entry| entry.strip_prefix(name));
        let mut process = Process {
            pid: notes.pid,
            host: host("SLURMD_NODENAME=").or_else(|| host("HOSTNAME=")).unwrap_or_default().into(),
            parent: notes.parent,
            name: notes.name.clone(),
            command: if start.arguments.is_empty() { vec![notes.command.trim().into()] } else { start.arguments },
            taken_at_ms: written.as_millis() as u64,
            notices: notices(&core),
            ..Process::default()
        };
        self.add_threads(&mut process, &space, &notes.threads, start.environment);

        let failure = |missing: u64| Failure {
            host: process.host.clone(),
            pid: Some(process.pid),
            reason: format!(
                "{} is cut off, {missing} bytes short, so stacks may be missing; check `ulimit -c` and free space",
                path.display()
            ),
        };
        let failures = Some(core.layout.missing).filter(|&missing| missing > 0).map(failure).into_iter().collect();
        Ok(Snapshot { processes: vec![process], failures })
    }

    fn add_threads(&self, process: &mut Process, space: &AddressSpace, notes: &[ThreadNote], environment: Vec<String>) {
        // gdb outside a container writes its own ids, while locks hold the container's.
        let inner = |note: &ThreadNote| {
            python::kernel_tid(space, python::thread_record::at_thread_pointer(space, note.thread_pointer?)?)
        };
        let ids = Ids(notes.iter().map(|note| (inner(note).unwrap_or(note.tid), note.tid)).collect());
        let found = PythonReader::find(space, self.locals).transpose();
        let mut python = found.inspect_err(|error| process.notices.push(error.to_string())).ok().flatten();
        python.iter_mut().for_each(|python| python.list_threads(space, &ids));

        let mut unwinder = Unwinder::default();
        let reading = |note: &ThreadNote| {
            let arch::Stopped { registers, syscall } = arch::stopped(&note.registers, space);
            let frames = |python: &mut PythonReader| {
                let stack = python.copy(space, note.tid, true).and_then(|chains| python.name(space, chains, true));
                stack.unwrap_or_else(PythonStack::torn)
            };
            Reading {
                tid: note.tid,
                name: if note.tid == process.pid { process.name.clone() } else { String::new() },
                state: if syscall.is_some() { 'S' } else { 'R' },
                is_blocked: syscall.is_some(),
                syscall: syscall.map(|(number, arguments)| Syscall { number, arguments }),
                walk: unwinder.walk(space, &registers, space),
                python: python.as_mut().map(frames).unwrap_or_default(),
                registers,
                ..Reading::default()
            }
        };
        let mut readings: Vec<Reading> = notes.iter().map(reading).collect();
        readings.sort_by_key(|reading| (reading.tid != process.pid, reading.tid));
        readings.dedup_by_key(|reading| reading.tid);
        for reading in readings.iter_mut().filter(|reading| reading.python.is_torn) {
            process.notices.push(format!("the Python frames of thread {} cannot be read from the core", reading.tid));
            reading.python = PythonStack::default();
        }
        let look = Look {
            space,
            ids: &ids,
            readings: &readings,
            python: python.as_ref(),
            is_thorough: true,
            is_repeated: false,
            is_live: false,
        };
        describe(process, look, &mut Stacks::default(), || rank::parse(environment));
        python.iter_mut().for_each(|python| python.add_tasks(space, process));
    }
}

fn notices(core: &Core) -> Vec<String> {
    // The kernel lists first the thread that took the signal.
    let first = &core.layout.notes.threads[0];
    let signal = FATAL.iter().find(|(number, _)| *number == i32::from(first.signal));
    let mut notices =
        Vec::from_iter(signal.map(|(_, name)| format!("the process was ended by {name}, in thread {}", first.tid)));
    if !core.has_headers() {
        notices.push("the core holds no build ids, so the binaries at its paths are used unchecked".into());
    }
    notices
}

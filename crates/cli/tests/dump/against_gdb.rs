//! Real programs, frame by frame against gdb, with and without the C library's debug files.

use super::*;

/// Runs the program where `/usr/lib/debug` is as it is, or empty.
fn command(has_debug_files: bool, program: &str) -> Command {
    let mut command = Command::new("unshare");
    let hide = if has_debug_files { "" } else { "mount -t tmpfs none /usr/lib/debug;" };
    command.args(["-m", "sh", "-ec", &format!("{hide} exec \"$@\""), "sh", program]).env_remove("DEBUGINFOD_URLS");
    command
}

/// Stops the process, so that both tools see one moment. Returns how many frames were compared.
fn compare(pid: &str, has_debug_files: bool) -> usize {
    signal("STOP", pid);
    let mut dump = Value::Null;
    wait_until("it has stopped", || {
        dump = json(command(has_debug_files, BINARY).args(["dump", "--json", pid]));
        threads(&dump).iter().all(|thread| thread["state"] == "T")
    });
    let mut gdb = command(has_debug_files, "gdb");
    // gdb looks for debug files under the target's root when that is in another mount namespace.
    gdb.args(["-nx", "-batch", "-iex", "set auto-load off", "-iex", "set sysroot /", "-p", pid, "-x"]);
    let printed = succeed(gdb.arg(repository("tests/programs/dump/gdb_frames.py")));
    let theirs: Value = serde_json::from_str(printed.split_once("FRAMES").unwrap().1.lines().next().unwrap()).unwrap();
    assert_eq!(theirs.as_object().unwrap().len(), threads(&dump).len());

    let mut compared = 0;
    for thread in threads(&dump) {
        let real = |frames: &Value| -> Vec<Value> {
            frames.as_array().unwrap().iter().filter(|frame| frame["inlined"] == false).cloned().collect()
        };
        let all_theirs = &theirs[thread["tid"].to_string()];
        let (ours, theirs) = (real(&thread["frames"]), real(all_theirs));
        // Modules are loaded at whole pages.
        let in_page = |frames: &[Value], field: &str| {
            frames.iter().map(|frame| frame[field].as_u64().unwrap() % 4096).collect::<Vec<_>>()
        };
        assert_eq!(in_page(&ours, "offset"), in_page(&theirs, "pc"), "{:?}\n{all_theirs}", functions(thread));
        assert_eq!(thread["end"], "complete");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert!(ours["function"].is_string() || theirs["function"].is_null(), "{ours} {theirs}");
            if ours["module"] != "libc.so.6" {
                let name = |frame: &Value| {
                    frame["function"].as_str().filter(|name| !name.contains([':', '<', '.'])).map(String::from)
                };
                assert!(
                    name(ours) == name(theirs) || name(ours).is_none() || name(theirs).is_none(),
                    "{ours} {theirs}"
                );
            } else if theirs["line"] != 0 {
                assert_eq!(ours["line"], theirs["line"], "{ours} {theirs}");
            }
        }
        let has_lines = ours.iter().any(|frame| frame["module"] == "libc.so.6" && frame["line"].is_u64());
        assert_eq!(has_lines, has_debug_files);
        compared += ours.len();
    }
    compared
}

/// Starts a server, and once its log holds `banner` compares it and its children.
fn compare_server(scratch: &Scratch, script: &str, banner: &str, fewest_frames: usize) {
    for has_debug_files in [true, false] {
        scratch.shell(": > log; chmod 666 log");
        let script = format!("exec {script} >> log 2>&1");
        let target = Target::spawn(command(has_debug_files, "sh").args(["-c", &script]).current_dir(scratch.path("")));
        wait_until("the server is up", || std::fs::read_to_string(scratch.path("log")).unwrap().contains(banner));
        let target = target.settled();
        let tree = dump(&target, &["--tree"]);
        let pids: Vec<_> =
            tree["processes"].as_array().unwrap().iter().map(|process| process["pid"].to_string()).collect();
        // PostgreSQL's children each have a process group of their own.
        let _children = KillOnDrop(pids[1..].to_vec());
        let compared: usize = pids.iter().take(3).map(|pid| compare(pid, has_debug_files)).sum();
        assert!(compared >= fewest_frames, "{compared}");
    }
}

struct KillOnDrop(Vec<String>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(|pid| signal("KILL", pid));
    }
}

#[test]
fn redis() {
    if !(lacks_root() || lacks_program("gdb") || lacks_program("redis-server")) {
        compare_server(&Scratch::new(), "redis-server --port 0 --unixsocket redis.sock", "ready to accept", 20);
    }
}

#[test]
fn nginx() {
    if lacks_root() || lacks_program("gdb") || lacks_program("/usr/sbin/nginx") {
        return;
    }
    let scratch = Scratch::new();
    std::fs::write(scratch.path("nginx.conf"), "daemon off; pid nginx.pid; error_log stderr notice; events {}")
        .unwrap();
    compare_server(&scratch, "/usr/sbin/nginx -p \"$PWD\" -e stderr -c nginx.conf", "start worker process ", 12);
}

#[test]
fn postgresql() {
    if lacks_root() || lacks_program("gdb") || lacks_program("pg_ctlcluster") {
        return;
    }
    let scratch = Scratch::new();
    let run = "setpriv --reuid 65534 --regid 65534 --clear-groups $(ls -d /usr/lib/postgresql/*/bin | tail -1)";
    scratch.shell(&format!("LC_ALL=C {run}/initdb --no-sync -D first; cp -a first second"));
    // A killed server leaves a lock and shared memory that refuse the next one, so each gets a copy of the data.
    let data = "$([ -e first/postmaster.pid ] && echo second || echo first)";
    let settings = "-c listen_addresses= -c fsync=off -c dynamic_shared_memory_type=mmap";
    compare_server(&scratch, &format!("{run}/postgres -D {data} -k \"$PWD/{data}\" {settings}"), "ready to accept", 20);
}

#[test]
fn rustc_in_mid_compile() {
    if lacks_root() || lacks_program("gdb") {
        return;
    }
    let scratch = Scratch::new();
    let source =
        "#![allow(long_running_const_eval)] pub const N: u64 = { let mut n = 0; while n < u64::MAX { n += 1 } n };";
    std::fs::write(scratch.path("endless.rs"), source).unwrap();
    let rustc = scratch.shell("cd \"$REPO\"; echo $(rustc --print sysroot)/bin/rustc");
    for has_debug_files in [true, false] {
        let mut command = command(has_debug_files, rustc.trim());
        let target = Target::spawn(
            command
                .args(["--crate-type=lib", "endless.rs"])
                .current_dir(scratch.path(""))
                .stderr(std::process::Stdio::null()),
        );
        wait_until("it evaluates the constant", || {
            stdout(&stallscope(&["dump", "--json", &target.pid()]).output().unwrap()).contains("rustc_const_eval::")
        });
        assert!(compare(&target.pid(), has_debug_files) > 25);
    }
}

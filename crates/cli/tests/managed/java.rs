//! HotSpot.

use std::collections::BTreeMap;

use super::*;

const RELEASES: [&str; 3] = ["17", "21", "25"];

fn jdk(release: &str, name: &str) -> PathBuf {
    if release == "17" {
        Path::new("/usr/lib/jvm/default-java/bin").join(name)
    } else {
        tool(&format!("jdk-{release}/bin/{name}"))
    }
}

fn lacks_java() -> bool {
    lacks(jdk("17", "javac").exists() && jdk("25", "java").exists(), "Debian's and conda-forge's releases of Java")
}

/// Into the scratch folder, for every release.
fn compile(sources: &[PathBuf]) -> Scratch {
    let classes = Scratch::new();
    succeed(
        Command::new(jdk("17", "javac"))
            .args(["--release", "11", "-encoding", "UTF-8", "-d"])
            .arg(classes.path(""))
            .args(sources),
    );
    classes
}

fn java(release: &str, flags: &str, classes: &Scratch, source: &Path) -> Command {
    let (mut command, text) = (Command::new(jdk(release, "java")), std::fs::read_to_string(source).unwrap());
    command.args(stated::stated(&text, "flags").chain([flags]).flat_map(str::split_whitespace));
    command
        .args(["-Xmx64m", "-XX:-UsePerfData", "-cp"])
        .arg(classes.path(""))
        .arg(source.file_stem().unwrap())
        .stderr(Stdio::null());
    command
}

fn hang(name: &str) -> PathBuf {
    repository(&format!("tests/programs/hangs/java/{name}.java"))
}

#[test]
fn hangs_on_each_release() {
    for release in RELEASES.iter().take_while(|_| !lacks_java()) {
        let (sources, classes) = (hangs("java"), compile(&hangs("java")));
        four_at_once(&sources, |source| stated::check_command(&mut java(release, "", &classes, source), source));
    }
}

#[test]
fn locks_are_read_under_each_collector_and_layout() {
    if lacks_java() {
        return;
    }
    let (source, classes) = (hang("LockAndMonitor"), compile(&[hang("LockAndMonitor")]));
    let ways = [
        ("17", "-XX:+UseZGC"),
        ("17", "-XX:+UseParallelGC -XX:-UseCompressedOops -XX:-UseCompressedClassPointers"),
        ("21", "-XX:+UseZGC -XX:+ZGenerational"),
        ("21", "-XX:+UnlockExperimentalVMOptions -XX:LockingMode=2"),
        ("25", "-XX:+UseZGC"),
        ("25", "-XX:+UseShenandoahGC"),
        ("25", "-XX:+UseCompactObjectHeaders"),
        ("25", "-XX:LockingMode=1"),
    ];
    four_at_once(&ways, |(release, flags)| {
        stated::check_command(&mut java(release, flags, &classes, &source), &source)
    });
}

/// By tid: the name, and each Java frame as `function:line`.
type Stacks = BTreeMap<u64, (String, Vec<String>)>;

fn ours(process: &Value) -> Stacks {
    let thread = |it: &Value| {
        assert_eq!(it["end"], "complete", "{it}");
        let frames = list(it, "frames").iter().filter(|frame| frame["kind"] == "java");
        let frames = frames
            .map(|frame| format!("{}:{}", frame["function"].as_str().unwrap(), frame["line"].as_u64().unwrap_or(0)));
        Some((it["tid"].as_u64()?, (it["managed"]["name"].as_str()?.into(), frames.collect::<Vec<_>>())))
    };
    list(process, "threads").iter().filter_map(thread).filter(|it| !it.1.1.is_empty()).collect()
}

fn theirs(release: &str, pid: &str) -> Stacks {
    let thread = |text: &str| {
        let (name, rest) = text.strip_prefix('"')?.split_once('"')?;
        let tid = rest.split_once("nid=")?.1.split(' ').next()?;
        let tid = tid.strip_prefix("0x").map_or_else(|| tid.parse().ok(), |hex| u64::from_str_radix(hex, 16).ok())?;
        let frame = |line: &str| {
            let (function, position) = line.trim().strip_prefix("at ")?.strip_suffix(')')?.split_once('(')?;
            Some(format!("{function}:{}", position.rsplit_once(':').map_or("0", |it| it.1)))
        };
        Some((tid, (name.to_owned(), rest.lines().filter_map(frame).collect::<Vec<_>>())))
    };
    let printed = succeed(Command::new(jdk(release, "jstack")).env("LC_ALL", "C.UTF-8").arg(pid));
    printed.split("\n\n").filter_map(thread).filter(|it| !it.1.1.is_empty()).collect()
}

#[test]
fn interpreted_compiled_and_inlined_frames_are_as_jstack_prints_them() {
    for release in RELEASES.iter().take_while(|_| !lacks_java()) {
        let (source, classes) = (program("Compiled.java"), compile(&[program("Compiled.java")]));
        four_at_once(&["-Xint", "-Xbatch -XX:TieredStopAtLevel=1", "-Xbatch -XX:-TieredCompilation"], |flags| {
            let target = Target::ready(&mut java(release, flags, &classes, &source)).settled();
            let process = dump(&target.pid());
            assert_eq!(ours(&process), theirs(release, &target.pid()), "{release} {flags}");
            let frames = || list(&process, "threads").iter().flat_map(|thread| list(thread, "frames"));
            assert_eq!(
                frames().any(|it| it["function"] == "Compiled.inner" && it["inlined"] == true),
                *flags != "-Xint"
            );
            assert!(list(&process, "threads").iter().all(|thread| thread["paused_us"] == 0));
        });
    }
}

#[test]
fn an_ordinary_user_gets_the_same_frames() {
    if lacks_java() {
        return;
    }
    let (source, classes) = (program("Compiled.java"), compile(&[program("Compiled.java")]));
    let target = Target::ready(unprivileged(&mut java("17", "", &classes, &source))).settled();
    let theirs = json(classes.unprivileged_stallscope().args(["dump", "--json", "--pause", "never", &target.pid()]));
    assert_eq!(ours(&theirs["processes"][0]), ours(&dump(&target.pid())));
}

#[test]
fn zookeeper_is_healthy_and_agrees_with_jstack() {
    if lacks_java() || lacks(Path::new("/usr/share/java/zookeeper.jar").exists(), "Debian's zookeeper") {
        return;
    }
    for release in ["17", "25"] {
        let scratch = Scratch::new();
        let server = exercised_server(&scratch, "zookeeper", ("JAVA", &jdk(release, "java")));
        // One that a timer wakes may be elsewhere for a moment.
        wait_until("the two agree", || {
            let (ours, theirs) = (ours(&dump(&server.pid())), theirs(release, &server.pid()));
            let differing: Vec<_> = ours.iter().filter(|(tid, stack)| theirs.get(tid) != Some(stack)).collect();
            assert!(ours.len() > 10 && differing.len() < 3, "{differing:#?}\n{theirs:#?}");
            ours == theirs
        });
    }
}

#[test]
fn a_recording_has_java_frames_with_no_perf_map() {
    for release in RELEASES.iter().take_while(|_| !lacks_java()) {
        let (source, classes) = (program("Split.java"), compile(&[program("Split.java")]));
        let (target, file) = (Target::ready(&mut java(release, "", &classes, &source)), classes.path("job.stall"));
        succeed(stallscope(&["record", "-p", &target.pid(), "--rate", "499", "--duration", "4s", "-o"]).arg(&file));
        let folded = succeed(stallscope(&["report", "--format", "folded"]).arg(&file));
        let samples = |text: &str| {
            let lines = folded.lines().filter(|line| line.contains(text));
            lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
        };
        let (large, small) = (samples("Split.main;Split.large"), samples("Split.main;Split.small"));
        assert!((0.67..0.83).contains(&(large / (large + small))), "{release}: {folded}");
        assert!(
            large + small > 0.97 * samples("Split.") && samples("Split.main;Split.mix") == 0.0,
            "{release}: {folded}"
        );
    }
}

#[test]
fn a_core_has_the_deadlock() {
    if lacks_java() || lacks_program("gcore") {
        return;
    }
    let (source, classes) = (hang("MonitorOrder"), compile(&[hang("MonitorOrder")]));
    let small = "-XX:+UseSerialGC -XX:ReservedCodeCacheSize=16m -XX:CompressedClassSpaceSize=16m";
    let target = Target::ready(java("21", small, &classes, &source).env("MALLOC_ARENA_MAX", "1"));
    wait_until("it hangs", || why(&target.pid())["verdict"] == "deadlock");
    let (live, core) = (dump(&target.pid()), core_of(&classes, &target));
    assert_eq!(ours(&dump(&core)), ours(&live));
    assert!(why(&core)["summary"].as_str().unwrap().contains("monitor MonitorOrder.cache"));
}

#[test]
fn what_is_not_read_is_never_idle() {
    if lacks_java() {
        return;
    }
    let classes = compile(&[hang("HealthyServer")]);
    let mut with_virtual = Command::new(jdk("21", "java"));
    with_virtual.arg(program("Virtual.java"));
    for (mut command, notice) in
        [(java("11", "", &classes, &hang("HealthyServer")), "HotSpot 11"), (with_virtual, "virtual threads")]
    {
        let target = Target::ready(&mut command);
        wait_until("it has settled", || {
            let answer = why(&target.pid());
            assert!(answer["verdict"] != "idle" && answer["notices"].to_string().contains(notice), "{answer:#}");
            answer["verdict"] == "unknown"
        });
    }
}

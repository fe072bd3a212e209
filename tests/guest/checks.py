"""Runs inside a guest that scripts/test-kernels has booted: checks.py PATTERN [--full]

The guest has Ubuntu's Yama setting, and Debian's own perf_event_paranoid of 3 unless a check lowers it.
"""
import contextlib
import json
import os
import re
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

from guest import (
    BUILT,
    IS_ARM,
    OUT,
    PROGRAMS,
    RELEASE,
    ROOT,
    STALLSCOPE,
    USER,
    assert_calls,
    functions,
    keep_answer,
    line_of,
    settle,
    threads_of,
    wait_until,
)

IS_FULL = "--full" in sys.argv
# The rest of the tests run on x86-64 anyway.
IS_THOROUGH = IS_FULL or IS_ARM
STYLES = sorted(folder.parent.name for folder in BUILT.glob("*/stacks"))
# The one that is run where the others are left to --full.
MAIN_STYLE = "signed" if IS_ARM else "plain"
SOME_STYLES = STYLES if IS_FULL else [MAIN_STYLE]
QUICK_CORPUS = {ROOT: [MAIN_STYLE], USER: ["plain", "pointers", "signed"]}
HAS_BPF = RELEASE >= (6, 1)
CHECKS = []


def check(*cases):
    def add(function):
        for case in cases or [()]:
            arguments = case if isinstance(case, tuple) else (case,)
            name = " ".join([function.__name__, *(str(getattr(it, "name", it)) for it in arguments)])
            CHECKS.append((name, function, arguments))

    return add


def sysctl(name, value):
    Path("/proc/sys/kernel", name).write_text(str(value))


@contextlib.contextmanager
def perf_allowed():
    sysctl("perf_event_paranoid", 2)
    try:
        yield
    finally:
        sysctl("perf_event_paranoid", 3)


@check(*[(who, style) for style in STYLES for who in (ROOT, USER) if IS_FULL or style in QUICK_CORPUS[who]])
def corpus(who, style):
    output, _ = who.run("python3", "/job/check-stacks", "--built", "--cases", BUILT / style / "stacks", STALLSCOPE)
    # Without perf, the one case that spins has to be paused.
    assert output.endswith(f" right, {int(who == USER)} threads paused\n"), output


@check(*[(program, style) for style in SOME_STYLES for program in ["shapes", *["shapes-bare"] * IS_THOROUGH]])
def unusual_stacks_need_no_pause(program, style):
    kinds = ["plain", "spinning", "thread", "altstack", "altstack-spinning", "realigned", "realigned-spinning", "deep"]
    for kind in kinds:
        with perf_allowed(), USER.job(BUILT / style / program, kind) as job:
            line_of(job)
            settle(job, running=1)
            # A guest's clock counts the time that its host takes away, which looks like time in the kernel.
            dumps = (threads_of(USER.asks("dump", "--pause", "never", job.pid, statuses=[0, 3]))[-1] for _ in range(10))
            thread = next(thread for thread in dumps if "inside the kernel" not in thread["end"])
        assert_calls(thread, ["leaf", "middle", "outer", "worker" if kind == "thread" else "main"])
        assert thread["end"] == "complete" and not any("decoy" in name for name in functions(thread)), (kind, thread)


@check()
def yama_is_named_with_its_cure():
    with USER.job(BUILT / "deadlock", readable=False) as job:
        line_of(job)
        _, errors = USER.run(STALLSCOPE, "why", job.pid, statuses=[1])
    assert "ptrace_scope is 1" in errors and "run --readable" in errors, errors
    doctor = {it["name"]: it for it in USER.asks("doctor")["checks"]}
    assert "run --readable" in doctor["your own processes"]["cure"], doctor
    assert "perf_event_paranoid is 3" in doctor["running threads (perf)"]["detail"], doctor


@check()
def root_lacks_only_what_the_kernel_does():
    lacking = {it["name"] for it in ROOT.asks("doctor")["checks"] if not it["ok"]}
    assert lacking == {"debug files", "GPU", *([] if HAS_BPF else ["BPF"])}, lacking


@check()
def every_descendant_is_readable_only_when_asked():
    for wrapper, is_read in (["--readable"], True), (["--readable", "--watchdog", "1h"], True), ([], False):
        command = [STALLSCOPE, "run", *wrapper, "--", BUILT / "family", BUILT / "family-static"]
        with USER.job(*command, readable=False) as job:
            pids = dict(line_of(job).split() for _ in range(9))
            output, errors = USER.run(STALLSCOPE, "dump", "--json", *pids.values(), statuses=[0 if is_read else 1])
        assert len(json.loads(output)["processes"]) == 9 if is_read else errors.count("Yama") > 0, (pids, errors)


@check(ROOT, USER)
def deadlock(who):
    with who.job(BUILT / "deadlock") as job:
        line_of(job)
        settle(job)
        why = who.asks("why", job.pid, "--save", OUT / f"{who.name}.snap")
    assert (why["verdict"], len(why["culprits"]), why["threads_paused"]) == ("deadlock", 2, 0), why
    assert sorted((wait["via"], wait["evidence"]) for wait in why["waits"]) == [("join", "read"), *[("mutex", "read")] * 2]
    for culprit in why["culprits"]:
        assert_calls(culprit, ["pthread_mutex_lock", "take_both"])
    keep_answer(f"{who.name}-why", "why", "--json", f"{who.name}.snap")
    keep_answer(f"{who.name}-dump", "dump", f"{who.name}.snap")


SOME_HANGS = ["join-under-lock", "stream", "rwlock-readers-wait", "flock", "holder-paused"]
OTHER_HANGS = [
    "lock-order", "relock", "robust", "inheriting", "chain", "holder-exited", "held-across-fork", "rwlock-writers-wait",
    "lost-signal", "semaphore", "posix-lock", "flock-order", "shared-mutex", "full-pipe", "unclosed-pipe",
    "silent-child", "unix-sockets", "tcp-sockets", "stopped-child",
]
SPINS = ["spin", "yield", "spin-lock"]
HANG_PROGRAMS = [f"{style}/hangs" for style in ([MAIN_STYLE, "clang"] if IS_FULL and IS_ARM else [MAIN_STYLE])]


def assert_blames(why, line):
    culprits = sorted(culprit["tid"] for culprit in why["culprits"])
    assert why["verdict"] in ("stuck", "deadlock") and culprits == sorted(map(int, line.split())), (line, why)


@check(
    *[(program, kind) for program in HANG_PROGRAMS for kind in SOME_HANGS * IS_THOROUGH + OTHER_HANGS * IS_FULL],
    *[("hangs-stripped", kind) for kind in SOME_HANGS[: None if IS_FULL else 1]],
)
def hang(program, kind):
    """Root has every register of a sleeper, and so is the judge of what a user finds by a scan."""
    with USER.job(BUILT / program, kind) as job:
        line = line_of(job)
        settle(job)
        why = USER.asks("why", job.pid)
        dumps = [threads_of(who.asks("dump", "--tree", "--pause", "never", job.pid)) for who in (USER, ROOT)]
    assert_blames(why, line)
    assert why["threads_paused"] == 0, why
    for found, true in zip(*dumps, strict=True):
        assert found["end"] == true["end"] == "complete" and len(found["frames"]) == len(true["frames"]), (found, true)
        for ours, theirs in zip(found["frames"], true["frames"], strict=True):
            is_unplaced = ours["found_by"] == "scan" and ours["function"] in (theirs["function"], None)
            assert ours["offset"] == theirs["offset"] or is_unplaced, (found, true)
            assert theirs["found_by"] != "scan" or not HAS_BPF, true


@check(*[(who, kind) for who in (ROOT, USER) for kind in SPINS[: None if IS_THOROUGH else 1]])
def spin(who, kind):
    with who.job(BUILT / MAIN_STYLE / "hangs", kind) as job:
        line = line_of(job)
        settle(job, running=1)
        why = who.asks("why", job.pid)
    assert_blames(why, line)
    assert why["threads_paused"] == int(who == USER), why
    assert any("perf_event_paranoid is 3" in notice for notice in why["notices"]) == (who == USER), why


@check(*[(who, kind) for who in (ROOT, USER) for kind in ["multiplying", *["computing", "contended-spinning"] * IS_FULL]])
def work_is_no_hang(who, kind):
    with who.job(BUILT / MAIN_STYLE / "hangs", kind) as job:
        line_of(job)
        why = who.asks("why", job.pid)
    assert why["verdict"] == "progressing", why


def python(script):
    """Under emulation, a thread that asks for the GIL every 5 ms is a busy one."""
    return "python3", "-c", f"import runpy, sys; sys.setswitchinterval(0.2); runpy.run_path('{script}', run_name='__main__')"


@check((ROOT, "rlock-order"), (USER, "rlock-order"), (USER, "gil-against-mutex"), *[(USER, "tasks-await-each-other")] * IS_FULL)
def python_hang(who, kind):
    with who.job(*python(PROGRAMS / "why/hangs.py"), kind, BUILT / "gil.so") as job:
        line = line_of(job)
        settle(job)
        why = who.asks("why", job.pid)
    assert_blames(why, line)
    assert why["verdict"] == "deadlock" and why["threads_paused"] == 0, why
    assert any(frame["kind"] == "python" for culprit in why["culprits"] for frame in culprit["frames"]), why


@check(*sorted(program.name for program in Path("/job/go").iterdir()))
def go_hang(name):
    """The program's opening comment states what must be said of it."""
    source = (PROGRAMS / f"hangs/go/{name}.go").read_text()
    with USER.job(f"/job/go/{name}") as job:
        line_of(job)
        if not name.startswith("healthy"):
            settle(job)
        text = USER.says("why", job.pid, "--timeout", "5m", "--save", job.folder / "job.snap")
        verdict = USER.asks("why", job.folder / "job.snap")["verdict"]
    assert verdict in re.search("verdict: (.*)", source)[1].split(), text
    assert all(re.search(pattern, text, re.IGNORECASE) for pattern in re.findall("says: (.*)", source)), text


def folded(who, file):
    lines = who.says("report", "--format", "folded", file).splitlines()
    return [(stack, int(count)) for stack, _, count in (line.rpartition(" ") for line in lines)]


def share(stacks, pattern):
    return sum(count for stack, count in stacks if re.search(pattern, stack)) / sum(count for _, count in stacks)


METHODS = [(ROOT, "bpf" if HAS_BPF else "perf"), (USER, "pause"), (USER, "perf")]


@contextlib.contextmanager
def recording(who, method, name):
    """Yields a function that records a pid by the method that is the best left, and returns the stacks."""

    def record(pid):
        file = OUT / f"{name}-{who.name}-{method}.data"
        _, errors = who.run(STALLSCOPE, "record", "-p", pid, "--duration", "3s", "-fo", file)
        assert ("time in the kernel is not sampled" in errors) == ((who, method) == (USER, "perf")), errors
        assert ("perf_event_paranoid is 3" in errors and "paused" in errors) == (method == "pause"), errors
        keep_answer(file.stem, "report", "--format", "folded", file.name)
        # A pause has a deadline, which a guest misses whenever its host is crowded.
        return [(stack, count) for stack, count in folded(who, file) if "not caught" not in stack]

    with perf_allowed() if (who, method) == (USER, "perf") else contextlib.nullcontext():
        yield record


@check(*METHODS)
def native_recording(who, method):
    with recording(who, method, "split") as record, who.job(BUILT / MAIN_STYLE / "split", "100000") as job:
        line_of(job)
        stacks = record(job.pid)
    # The deepest path is beyond what perf alone copies.
    paths = "shallow|medium" if method == "perf" else "shallow|medium|deep"
    assert share(stacks, rf"worker_entry;({paths})_path.*;burn") > (0.7 if method == "perf" else 0.9), stacks
    assert all(share(stacks, f"{path}_path") > 0 for path in ["shallow", "medium", *["deep"] * (method == "bpf")]), stacks


@check(*METHODS)
def python_recording(who, method):
    with recording(who, method, "python") as record, who.job(*python(PROGRAMS / "profile/known_split.py"), "1000") as job:
        wait_until("it works", lambda: "large" in ROOT.says("dump", job.pid, statuses=[0, 3]))
        stacks = record(job.pid)
    assert share(stacks, "Py_BytesMain") > 0.8, stacks
    # perf alone leaves out Python frames that are read late, as most are under emulation.
    assert share(stacks, r";large \(known_split.py:\d+\);spin \(") > (0 if method == "perf" else 0.8), stacks


@check(ROOT, USER)
def waits_are_recorded_and_shown_live(who):
    with who.job(BUILT / "deadlock") as job:
        line_of(job)
        settle(job)
        who.says("record", "-p", job.pid, "--mode", "wall", "--duration", "1s", "-o", job.folder / "wall.data")
        stacks = folded(who, job.folder / "wall.data")
        live = who.says("top", job.pid, "--mode", "wall", "--json", "--duration", "2s", "--window", "1s")
    assert share(stacks, r"take_both;.*pthread_mutex_lock;.*\[waiting: futex") > 0.6, stacks
    assert "take_both" in live, live


@check(ROOT, USER)
def probe(who):
    wrapper = [STALLSCOPE, "run", "--"] if who == ROOT else []
    with who.job(*wrapper, BUILT / "cuda_job", variables={"LD_LIBRARY_PATH": str(BUILT)}) as job:

        def tell(line):
            print(line, file=job.stdin, flush=True)

        line_of(job)
        for line in "leak 2 500", "launch 2 20", "assorted", "hang":
            tell(line)
            line_of(job)
        leaks = [it for it in who.asks("gpu", "memory", job.pid)["allocations"] if "leak" in functions(it)]
        tell("sync 1")
        wait_until("it waits", lambda: who.asks("gpu", "status", job.pid)["calls"])
        status = who.asks("gpu", "status", job.pid)
        dump = threads_of(who.asks("dump", f"{job.pid}/{job.pid}"))[0]
        # Without perf, a thread of the driver's that is caught running stays unread.
        statuses = [0] if who == ROOT else [0, 3]
        why = ["why", job.pid, "--timeout", "5m"]
        wait_until("it is stuck", lambda: "hang_kernel" in who.asks(*why, statuses=statuses)["summary"])
    assert sum(leak["bytes"] for leak in leaks) == 1000, leaks
    assert_calls(leaks[0], ["take", "leak", "main", "_start"])
    assert "hang_kernel" in [stream["oldest"]["name"] for stream in status["streams"] if stream["oldest"]], status
    assert_calls(dump, ["cuStreamSynchronize", "main"])


@check()
def core():
    resource.setrlimit(resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2)
    try:
        with USER.job(BUILT / "deadlock") as job:
            line_of(job)
            settle(job)
            job.send_signal(signal.SIGABRT)
            job.wait()
            why = USER.asks("why", next(job.folder.glob("core*")))
    finally:
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.RLIM_INFINITY))
    assert (why["verdict"], len(why["culprits"]), len(why["waits"])) == ("deadlock", 2, 3), why
    assert_calls(why["culprits"][0], ["pthread_mutex_lock", "take_both"])


@check()
def a_pause_of_all_changes_nothing():
    with USER.job(BUILT / "deadlock") as job:
        line_of(job)
        settle(job)
        paused = threads_of(USER.asks("dump", "--pause", "all", job.pid))
        settle(job)
        assert USER.asks("why", job.pid)["verdict"] == "deadlock"
    assert all(it["paused_us"] > 0 and it["end"] == "complete" and it["wait"]["syscall"] == "futex" for it in paused), paused


@check()
def files_from_x86_64_open():
    assert USER.asks("why", "/job/tests/replay/c-lock-order.snap")["verdict"] == "deadlock"
    found = USER.says("report", "--format", "folded", "/job/tests/samples/recording-v1.data")
    assert found == Path("/job/tests/samples/recording-v1.folded").read_text()


if IS_ARM:

    @check()
    def unit_tests_of_the_unwinder():
        ROOT.run("/job/stallscope_unwind")


def main():
    sysctl("yama/ptrace_scope", 1)
    assert Path("/proc/sys/kernel/perf_event_paranoid").read_text() == "3\n"
    print(f"Linux {os.uname().release}, pages of {resource.getpagesize()} bytes", flush=True)
    chosen, failures = [it for it in CHECKS if re.search(sys.argv[1], it[0])], 0
    for name, function, arguments in chosen:
        start, failure = time.monotonic(), ""
        try:
            function(*arguments)
        except Exception:  # noqa: BLE001 - one check must not keep the others from running
            failure = traceback.format_exc(limit=-2)[:6000]
        failures += bool(failure)
        print(f"{'FAIL' if failure else 'ok  '} {name} ({time.monotonic() - start:.0f} s)\n{failure}", end="", flush=True)
    print(f"{len(chosen) - failures} of {len(chosen)} passed")
    return int(failures > 0 or not chosen)


sys.exit(main())

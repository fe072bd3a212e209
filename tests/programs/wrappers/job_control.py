"""Is the command's shell: stops it, wakes it and ends it in several ways, and prints what `wait` tells of each."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

# The limit only turns a hang into a failure.
signal.alarm(120)
command = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, process_group=0)
job = int(command.stdout.readline())
whom = {"pid": command.pid, "group": -command.pid, "job": job}


def send(number, name):
    os.kill(whom[name], number)
    found = os.waitid(os.P_PID, command.pid, os.WSTOPPED | os.WCONTINUED | os.WEXITED)
    print(number.name, name, found.si_code, found.si_status)


def threads(pid):
    """The status of each thread of the process and its descendants, with its count of switches."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        yield [line for line in (thread / "status").read_text().splitlines() if "State" in line or "ctxt" in line]
        for child in (thread / "children").read_text().split():
            yield from threads(child)


def settle(state):
    """Waits until the job is in this state, and nothing is on its way between the command's processes."""
    before = None
    while True:
        with contextlib.suppress(OSError):
            now = list(threads(command.pid))
            if now == before and "running" not in str(now) and state in str(list(threads(job))):
                return
            before = now


for stop, stopped, woken in [
    (signal.SIGTSTP, "group", "group"),
    (signal.SIGTSTP, "pid", "pid"),
    (signal.SIGTTIN, "job", "group"),
    (signal.SIGSTOP, "job", "job"),
    (signal.SIGSTOP, "group", "group"),
    (signal.SIGSTOP, "group", "pid"),
]:
    send(stop, stopped)
    settle("stopped")
    send(signal.SIGCONT, woken)
    settle("sleeping")
send(signal.SIGTSTP, "group")
os.kill(job, signal.SIGKILL)
print(command.wait())

"""What the checks share: starting programs, and running the command, as root or as a user."""
import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

STALLSCOPE = "/job/stallscope"
BUILT, PROGRAMS, OUT = Path("/job/built"), Path("/job/tests/programs"), Path("/job/out")
IS_ARM = os.uname().machine == "aarch64"
RELEASE = tuple(int(number) for number in os.uname().release.split(".")[:2])
PATIENCE = 120


@dataclass(frozen=True)
class Someone:
    name: str
    id: int

    def start(self, command, variables=None, **options):
        environment = {"PATH": "/bin:/usr/bin", "HOME": f"/tmp/{self.name}", "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.Popen(
            list(map(str, command)), user=self.id, group=self.id, env=environment | (variables or {}), text=True, **options
        )

    def run(self, *command, statuses=(0,), **options):
        with self.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
            try:
                output, errors = process.communicate(timeout=5 * PATIENCE)
            finally:
                process.kill()
        assert process.returncode in statuses, f"{command} ended with {process.returncode}:\n{output}{errors}"
        return output, errors

    def says(self, *arguments, **options):
        return self.run(STALLSCOPE, *arguments, **options)[0]

    def asks(self, *arguments, **options):
        return json.loads(self.says(*arguments, "--json", **options))

    @contextlib.contextmanager
    def job(self, *command, readable=True, variables=None):
        """A user's job is started so that the user may read it."""
        wrapper = [STALLSCOPE, "run", "--readable", "--"] if readable and self.id else []
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o777)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with self.start([*wrapper, *command], variables, cwd=folder, start_new_session=True, **pipes) as job:
                job.folder = Path(folder)
                try:
                    yield job
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(job.pid, signal.SIGKILL)


ROOT, USER = Someone("root", 0), Someone("user", 1000)


def line_of(job):
    line = job.stdout.readline()
    assert line, f"the job ended with {job.wait()}"
    return line.strip()


def wait_until(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


def family_of(pid):
    tasks = list(Path(f"/proc/{pid}/task").glob("*"))
    return tasks + [task for own in tasks for child in (own / "children").read_text().split() for task in family_of(child)]


def settle(job, running=0):
    """Waits until no more than so many of the job's threads run, and for a while."""
    quiet = 0

    def is_settled():
        nonlocal quiet
        try:
            states = [(task / "stat").read_text().rpartition(") ")[2][0] for task in family_of(job.pid)]
        except OSError:
            return False
        quiet = quiet + 1 if states.count("R") <= running else 0
        return quiet >= 4

    wait_until("the job is at rest", is_settled)


def threads_of(dump):
    return [thread for process in dump["processes"] for thread in process["threads"]]


def functions(holder):
    return [frame["function"] or "" for frame in holder["frames"]]


def assert_calls(holder, expected):
    found = iter(name.split(".")[0] for name in functions(holder))
    assert all(name in found for name in expected), f"no {expected} in {functions(holder)}: {holder.get('end')}"


def keep_answer(name, *arguments):
    """The host must give the same for the files in OUT."""
    (OUT / f"{name}.answer").write_text(json.dumps([arguments, ROOT.says(*arguments, cwd=OUT)]))

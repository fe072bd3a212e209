"""Runs a full-screen command in terminals that misbehave, and prints how it ends in each."""

import os
import signal
import subprocess
import sys
import termios


def start(rows, awaited, *prefix):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (rows, 80))
    words = [*prefix, "setsid", "--ctty", *sys.argv[1:]]
    command = subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs)
    shown = b""
    while awaited not in shown:
        shown += os.read(ours, 4096)
    return command, ours, theirs


def tell(name, command):
    try:
        # The limit only turns a hang into a failure.
        print(name, command.wait(120))
    finally:
        command.kill()


signal.alarm(600)
for name, prefix in [("closed", []), ("closed under nohup", ["env", "--ignore-signal=HUP"])]:
    command, ours, _ = start(24, b"Functions", *prefix)
    os.close(ours)
    tell(name, command)

command, ours, _ = start(24, b"Functions")
os.write(ours, b"\x1b[")
command.terminate()
tell("half a key", command)

command, ours, _ = start(2, b"small")
os.write(ours, b"q")
tell("two rows", command)

command, ours, theirs = start(24, b"Functions")
termios.tcflow(theirs, termios.TCOOFF)
command.terminate()
tell("stalled", command)

"""Run inside gdb: prints each thread's frames as JSON, innermost first."""
import json

import gdb

gdb.execute("set backtrace past-main on")
gdb.execute("set backtrace past-entry on")
threads = {}
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frames, frame = [], gdb.newest_frame()
    while frame:
        # gdb infers tail calls, which have no frame on the stack.
        if frame.type() != gdb.TAILCALL_FRAME:
            inlined = frame.type() == gdb.INLINE_FRAME
            frames.append({"pc": frame.pc(), "function": frame.name(), "line": frame.find_sal().line, "inlined": inlined})
        frame = frame.older()
    threads[thread.ptid[1]] = frames
print("FRAMES", json.dumps(threads))

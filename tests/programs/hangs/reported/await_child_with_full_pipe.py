"""A task awaits the end of a child whose output pipe is full. After agronholm/anyio#1177.

verdict: deadlock
says: run_tool
says: communicate
"""
import asyncio


async def run_tool():
    child = await asyncio.create_subprocess_exec("head", "-c", "5000000", "/dev/zero", stdout=asyncio.subprocess.PIPE)
    print("READY", flush=True)
    await child.wait()


asyncio.run(run_tool())

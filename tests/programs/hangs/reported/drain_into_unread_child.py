"""A task drains a large write into a child whose own output nobody reads. After python/asyncio#381.

verdict: stuck deadlock
says: feed_filter
says: cat
"""
import asyncio


async def feed_filter():
    child = await asyncio.create_subprocess_exec("cat", stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE)
    child.stdin.write(bytes(5_000_000))
    print("READY", flush=True)
    await child.stdin.drain()


asyncio.run(feed_filter())

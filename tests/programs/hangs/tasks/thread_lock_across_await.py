"""A task awaits while it holds a threading.Lock, and the next blocks the loop on that lock.

verdict: deadlock
says: refresh
says: event loop
"""
import asyncio
import threading

cache_lock = threading.Lock()


async def refresh():
    with cache_lock:
        await asyncio.sleep(0.01)


async def main():
    print("READY", flush=True)
    await asyncio.gather(refresh(), refresh())


asyncio.run(main())

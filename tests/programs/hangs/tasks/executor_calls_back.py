"""A task holds a lock and awaits a thread, which waits for a coroutine that needs the lock.

verdict: deadlock
says: save_blocking
says: write_row
"""
import asyncio


async def write_row(lock):
    async with lock:
        pass


def save_blocking(loop, lock):
    print("READY", flush=True)
    asyncio.run_coroutine_threadsafe(write_row(lock), loop).result()


async def main():
    loop, lock = asyncio.get_running_loop(), asyncio.Lock()
    async with lock:
        await loop.run_in_executor(None, save_blocking, loop, lock)


asyncio.run(main())

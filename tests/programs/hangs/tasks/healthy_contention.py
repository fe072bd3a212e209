"""Tasks take turns at a lock.

verdict: progressing
"""
import asyncio


async def work(lock):
    while True:
        async with lock:
            await asyncio.sleep(0.03)


async def main():
    lock = asyncio.Lock()
    print("READY", flush=True)
    await asyncio.gather(*(work(lock) for _ in range(1000)))


asyncio.run(main())

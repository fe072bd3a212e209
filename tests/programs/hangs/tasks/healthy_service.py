"""Workers wait for jobs, and the main task for a signal.

verdict: idle
"""
import asyncio
import signal


async def work(jobs):
    while True:
        await jobs.get()


async def main():
    jobs, stop = asyncio.Queue(), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    workers = [asyncio.create_task(work(jobs)) for _ in range(3)]
    async with await asyncio.start_server(lambda *ends: jobs.put_nowait(ends), "127.0.0.1", 0):
        print("READY", flush=True)
        await stop.wait()
    for worker in workers:
        worker.cancel()


asyncio.run(main())

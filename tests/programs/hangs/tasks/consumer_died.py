"""The only consumer of a queue has raised, and the main task waits for the queue to empty.

verdict: stuck
says: Queue.join jobs
says: crawl
"""
import asyncio


async def consume(jobs):
    raise ValueError(await jobs.get())


async def crawl():
    jobs = asyncio.Queue()
    jobs.put_nowait("page")
    consumer = asyncio.create_task(consume(jobs))
    print("READY", flush=True)
    await jobs.join()
    consumer.cancel()


asyncio.run(crawl())

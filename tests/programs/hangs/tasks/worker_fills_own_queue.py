"""The only consumer of a bounded queue puts into it.

verdict: stuck
says: Queue.put links +follow
"""
import asyncio


async def follow(links):
    while True:
        page = await links.get()
        for number in range(3):
            await links.put(f"{page}/{number}")
        links.task_done()


async def main():
    links = asyncio.Queue(2)
    worker = asyncio.create_task(follow(links))
    await links.put("")
    print("READY", flush=True)
    await links.join()
    worker.cancel()


asyncio.run(main())

"""Suspends asyncio tasks in several ways, then prints each one's await chain as Python sees it."""

import asyncio
import json


async def fetch():
    await asyncio.sleep(9999)


async def handle():
    for _ in [1, 2]:
        await fetch()


async def rows():
    await fetch()
    yield


async def stream():
    async for _ in rows():
        pass


async def await_task(task):
    await task


async def fan_out(tasks):
    await asyncio.gather(*tasks)


async def finish():
    pass


def chain(awaited):
    frame = getattr(awaited, "cr_frame", None)
    return chain(awaited.cr_await) + [[frame.f_code.co_name, frame.f_lineno]] if frame else []


async def main():
    handler = asyncio.create_task(handle(), name="handler")
    unnamed = asyncio.create_task(fetch())
    done = asyncio.create_task(finish(), name="done")
    others = [
        asyncio.create_task(stream(), name="stream"),
        asyncio.create_task(await_task(handler), name="waiter"),
        asyncio.create_task(fan_out([handler, unnamed, done]), name="fan-out"),
        asyncio.tasks._PyTask(handle(), name="pure"),
    ]

    def report():
        print(json.dumps({task.get_name(): chain(task.get_coro()) for task in asyncio.all_tasks(loop)}), flush=True)

    loop = asyncio.get_running_loop()
    loop.call_later(0.01, loop.call_soon, report)
    await asyncio.Event().wait()
    return others


asyncio.run(main())

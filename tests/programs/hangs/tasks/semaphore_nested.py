"""Every holder of a semaphore waits for a child that needs one more permit.

verdict: deadlock
says: Semaphore
says: visit
"""
import asyncio


async def visit(limit, depth):
    async with limit:
        await asyncio.sleep(0)
        if depth and hasattr(asyncio, "TaskGroup"):
            async with asyncio.TaskGroup() as group:
                group.create_task(visit(limit, depth - 1))
        elif depth:
            await asyncio.wait([asyncio.create_task(visit(limit, depth - 1))])


async def main():
    limit = asyncio.Semaphore(2)
    print("READY", flush=True)
    await asyncio.gather(visit(limit, 1), visit(limit, 1))


asyncio.run(main())

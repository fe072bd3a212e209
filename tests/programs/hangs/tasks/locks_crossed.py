"""Two tasks take two locks in opposite orders, one through a context manager, while a heartbeat goes on.

verdict: deadlock
says: debit
says: transaction
"""
import asyncio
import contextlib


@contextlib.asynccontextmanager
async def transaction(lock):
    async with lock:
        yield


async def debit(accounts, ledger):
    async with transaction(accounts):
        await asyncio.sleep(0.01)
        async with ledger:
            pass


async def audit(accounts, ledger):
    async with ledger:
        await asyncio.sleep(0.01)
        async with transaction(accounts):
            pass


async def heartbeat():
    while True:
        await asyncio.sleep(0.05)


async def main():
    accounts, ledger = asyncio.Lock(), asyncio.Lock()
    print("READY", flush=True)
    await asyncio.gather(heartbeat(), debit(accounts, ledger), audit(accounts, ledger))


asyncio.run(main())

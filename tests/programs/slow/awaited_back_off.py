r"""A coroutine backs off for 50 ms in each step. The connection that its loop keeps open is not what it waits for.

bottleneck: sleep
says: back_off \(
"""
import asyncio
import socket

from _case import CURED, burn, steps


async def back_off():
    await asyncio.sleep(0 if CURED else 0.05)


async def main():
    listener = socket.create_server(("127.0.0.1", 0))
    _, writer = await asyncio.open_connection(*listener.getsockname())
    for _ in steps():
        burn(0.01)
        await back_off()
    writer.close()


asyncio.run(main())

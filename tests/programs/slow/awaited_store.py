r"""An event loop awaits a server outside the job.

bottleneck: network
says: 127\.0\.0\.1:\d+ in .*fetch_row
"""
import asyncio
import socket
import time

from _case import CURED, burn, outside, steps

listener = socket.create_server(("127.0.0.1", 0))


def serve():
    client = listener.accept()[0]
    while client.recv(100):
        time.sleep(0 if CURED else 0.05)
        client.sendall(b"row")


async def fetch_row(reader, writer):
    writer.write(b"key")
    return await reader.read(100)


async def main():
    reader, writer = await asyncio.open_connection(*listener.getsockname())
    for _ in steps():
        await fetch_row(reader, writer)
        burn(0.01)


outside(serve)
asyncio.run(main())

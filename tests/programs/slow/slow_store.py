r"""Each step opens a connection to a server outside the job, which takes 50 ms to answer.

bottleneck: network
says: 127\.0\.0\.1:\d+
says: fetch_features
"""
import socket
import time

from _case import CURED, burn, outside, steps

listener = socket.create_server(("127.0.0.1", 0))
address = listener.getsockname()


def serve():
    while True:
        with listener.accept()[0] as client:
            time.sleep(0 if CURED else 0.05)
            client.sendall(b"features")


def fetch_features():
    with socket.create_connection(address, timeout=60) as store:
        return store.recv(100)


outside(serve)
for step in steps():
    fetch_features()
    burn(0.01)

"""Each step waits 60 ms for a server and sleeps for 25. The cure is the server's.

bottleneck: network
also: sleep
says: fetch_features
says: cool_down
"""
import socket
import time

from _case import CURED, burn, outside, steps

listener = socket.create_server(("127.0.0.1", 0))


def serve():
    client = listener.accept()[0]
    while client.recv(100):
        time.sleep(0 if CURED else 0.06)
        client.sendall(b"features")


def fetch_features():
    store.sendall(b"key")
    return store.recv(100)


def cool_down():
    time.sleep(0.025)


outside(serve)
store = socket.create_connection(listener.getsockname())
for step in steps():
    fetch_features()
    burn(0.005)
    cool_down()

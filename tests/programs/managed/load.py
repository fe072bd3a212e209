"""Writes to the server that `serve` has started in this folder, without end. Says READY after the first thousand writes."""
import http.client
import itertools
import pathlib
import socket
import struct
import sys
import threading
import time

socket.setdefaulttimeout(5)
answered = itertools.count(1)


def etcd(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    while True:
        connection.request("POST", "/v3/kv/put", '{"key": "YQ==", "value": "Yg=="}')
        yield connection.getresponse().read()


def zookeeper(port):
    stream = socket.create_connection(("127.0.0.1", port)).makefile("rwb")

    def ask(body):
        stream.write(struct.pack(">i", len(body)) + body)
        stream.flush()
        return stream.read(*struct.unpack(">i", stream.read(4)))

    ask(struct.pack(">iqiqi16x", 0, 0, 30000, 0, 16))
    for number in itertools.count(1):
        # setData of the root, at any version.
        yield ask(struct.pack(">iii1si1si", number, 5, 1, b"/", 1, b"x", -1))


def client():
    while True:
        try:
            for _ in globals()[sys.argv[1]](int(pathlib.Path("port").read_text())):
                if next(answered) == 1000:
                    print("READY", flush=True)
        except (OSError, ValueError, struct.error):
            time.sleep(0.1)


for _ in range(4):
    threading.Thread(target=client).start()

"""A client has subscribed to a server on this host, which has no news for it.

verdict: idle unknown
"""
import os
import queue
import socket
import threading

listener, news = socket.create_server(("127.0.0.1", 0)), queue.Queue()


def serve(connection):
    connection.recv(100)
    connection.sendall(news.get())


if os.fork() == 0:
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],)).start()
connection = socket.create_connection(listener.getsockname())
connection.sendall(b"subscribe")
print("READY", flush=True)
connection.recv(100)

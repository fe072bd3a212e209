"""A server with one thread makes a request to itself while it handles another.

verdict: stuck deadlock
says: fetch_user
"""
import socket
import threading

listener = socket.create_server(("127.0.0.1", 0))


def ask():
    connection = socket.create_connection(listener.getsockname())
    connection.sendall(b"?")
    return connection.recv(1)


def fetch_user():
    connection = socket.create_connection(listener.getsockname())
    connection.sendall(b"user")
    print("READY", flush=True)
    return connection.recv(1)


def serve():
    client = listener.accept()[0]
    client.sendall(fetch_user())


threading.Thread(target=serve).start()
ask()

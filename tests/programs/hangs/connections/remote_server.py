r"""A server on another host has taken a request, and does not answer. Run it in a network namespace of its own.

verdict: unknown
says: → 192\.0\.2\.2:7000
says: last byte sent [0-9.]+ m?s ago, nothing received; 0 B in the send queue
"""
import socket
import subprocess
import sys

SERVER = """
import os, socket, sys
print(flush=True)
sys.stdin.readline()
os.system("ip address add 192.0.2.2/24 dev far; ip link set far up")
listener = socket.create_server(("192.0.2.2", 7000))
print(flush=True)
connection = listener.accept()[0]
sys.stdin.read()
"""
server = subprocess.Popen(["unshare", "-n", sys.executable, "-c", SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
server.stdout.readline()
link = f"ip link add near type veth peer far netns {server.pid}; ip address add 192.0.2.1/24 dev near; ip link set near up"
subprocess.run(link, shell=True, check=True)
server.stdin.write(b"\n")
server.stdout.readline()
connection = socket.create_connection(("192.0.2.2", 7000))
connection.sendall(b"shard 7")
print("READY", flush=True)
connection.recv(1)

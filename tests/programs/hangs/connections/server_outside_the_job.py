"""An HTTP server that is no descendant of the client has one handler asleep, and answers others.

verdict: stuck
says: fetch_weights
says: do_GET
"""
import http.server
import os
import time
import urllib.request


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print("READY", os.getpid(), flush=True)
        time.sleep(3600)


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if os.fork() == 0:
    if os.fork() == 0:
        server.serve_forever()
    os._exit(0)
os.wait()
server.socket.close()


def fetch_weights():
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{server.server_port}/")


fetch_weights()

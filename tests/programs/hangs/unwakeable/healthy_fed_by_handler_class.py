"""The main thread waits on a queue that a server's thread reaches only through its handler's class.

verdict: idle
"""
import http.server
import queue
import threading

requests = queue.Queue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        requests.put(self.path)


threading.Thread(target=http.server.HTTPServer(("127.0.0.1", 0), Handler).serve_forever).start()
print("READY", flush=True)
requests.get()

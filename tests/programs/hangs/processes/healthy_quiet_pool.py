"""A service with a pool and an executor, and no requests.

verdict: idle
"""
import concurrent.futures
import multiprocessing
import socket
import time

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    with context.Pool(2) as pool, concurrent.futures.ProcessPoolExecutor(1, context) as executor:
        pool.map(time.sleep, [0.5] * 4, chunksize=1)
        executor.submit(abs, 1).result()
        print("READY", flush=True)
        socket.create_server(("127.0.0.1", 0)).accept()

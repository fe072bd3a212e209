"""Two spawned processes take two locks in opposite orders.

verdict: deadlock
says: RLock|Lock inner
says: move_stock
"""
import multiprocessing


def move_stock(outer, inner, both, is_last):
    with outer:
        both.wait()
        if is_last:
            print("READY", flush=True)
        with inner:
            pass


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    shop, store, both = context.Lock(), context.RLock(), context.Barrier(2)
    context.Process(target=move_stock, args=(shop, store, both, False)).start()
    last = context.Process(target=move_stock, args=(store, shop, both, True))
    last.start()
    last.join()

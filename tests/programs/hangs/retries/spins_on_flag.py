"""It spins on a flag that nobody sets.

verdict: unknown
says: await_flag
"""
is_set = False


def await_flag():
    while not is_set:
        pass


print("READY", flush=True)
await_flag()

"""Prints the address of _PyRuntime. Then, for each byte of input, runs a new function and frees the last."""

import ctypes
import itertools
import os

print(ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime")), flush=True)
for number in itertools.count(100):
    space = {"os": os}
    exec(f"def f{number}(): print('f{number}', flush=True); os.read(0, 1)", space)
    space.pop(f"f{number}")()

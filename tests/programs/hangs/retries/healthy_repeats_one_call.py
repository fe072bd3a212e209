"""It computes in one native call after another, and no variable changes.

verdict: progressing
"""
import hashlib

data = bytes(1 << 22)
print("READY", flush=True)
while True:
    hashlib.sha256(data).digest()

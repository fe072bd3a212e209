"""A module whose import never ends."""

import sys
import time

sys.gate.set()
time.sleep(9999)

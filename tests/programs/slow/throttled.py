"""The job computes under a quota of a fifth of a core, which whoever starts it has set.

bottleneck: throttled
says: quota of 0.20 cores
needs: quota
"""
from _case import burn, steps

for step in steps():
    burn(0.005)

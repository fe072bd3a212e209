"""Prints the repr of its simple variables, then blocks."""

import json
import os


class Model:
    pass


def hold(argument, *rest):
    nothing, yes, zero, negative, large = None, True, 0, -7, 2**100
    ratio, tiny, huge = 0.1, 1e-7, 1e22
    text, quoted, latin, wide, astral = "a\tb\n", "it's", "é", "шард", "🙂"
    raw = b"\x00\xff'"
    single, nested, table = (1,), [1, ["two", None]], {"lr": 0.5, 3: ()}
    captured = 11
    expected = {name: repr(value) for name, value in locals().items()}
    model, long_text, long_list = Model(), "x" * 100000, list(range(100))
    print(json.dumps(expected), flush=True)
    os.read(0, 1)
    return lambda: (captured, argument), model, long_text, long_list


hold("shard-00003.tar", 1, 2)

"""Finds the program's modules, optimizers and so on, without its help."""

from __future__ import annotations

import gc
from itertools import chain, compress, starmap, tee
from typing import Any


def live_objects(*kinds: type) -> list[Any]:
    wanted: set[type] = set()
    waiting = list(kinds)
    while waiting:
        if (kind := waiting.pop()) not in wanted:
            wanted.add(kind)
            waiting += type.__subclasses__(kind)
    # No Python code runs during the walk. `isinstance` would wake every proxy and lazy import,
    # and another thread would fail if we held a tuple that it was still building.
    objects, again = tee(chain.from_iterable(starmap(gc.get_objects, [()])))
    return list(compress(objects, map(wanted.__contains__, map(type, again))))

"""Before 3.11.9, Python cannot survive a garbage collection inside two calls that Dask's processes make all the time.

The profiler then deadlocks as it takes a sample (gh-106883), and NumPy fails to parse an array's header (gh-106905).
"""

import ast
import gc
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

R = TypeVar("R")

_turn = threading.RLock()


def shield_from_the_collector() -> None:
    if sys.version_info < (3, 11, 9):
        sys._current_frames, ast.parse = partial(_shielded, sys._current_frames), partial(_shielded, ast.parse)


def _shielded(function: Callable[..., R], /, *args: object, **kwargs: object) -> R:
    with _turn:
        collecting = gc.isenabled()
        gc.disable()
        try:
            return function(*args, **kwargs)
        finally:
            if collecting:
                gc.enable()

"""The `kernel` decorator, which compiles with Numba the few loops that run for every fix, goal or token.

Numba's cache notices a change only in a kernel's own file, so no kernel uses a function or constant from another.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"arcp", "contract", "nsz", "reassoc"}}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder can be written, so each start compiles
        return cast(Function, numba.njit(**options)(function))

"""The array type, and the one way that functions are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile with Numba on first use, cached on disk. The result releases the GIL."""
    import numba

    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))

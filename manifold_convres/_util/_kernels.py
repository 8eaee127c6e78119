"""Hot loops, compiled by numba."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba


def kernel(function: Callable[..., Any], reorder: bool = True) -> Any:
    """Compile `function` at its first call, from Python or from another kernel.

    With `reorder`, sums may be regrouped and fused with products, which lets loops use vector instructions.
    """
    # Serial kernels that release the GIL leave numba's own thread pool, and so torch's, untouched.
    options: Any = {"nogil": True, "error_model": "numpy", "fastmath": reorder and {"contract", "reassoc"}}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache can be written, so each process compiles for itself
        compiled = numba.njit(**options)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except SystemError as error:
            # A signal's handler runs while numba converts the result, which buries its exception.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    vars(call)["_numba_type_"] = numba.typeof(compiled)
    return call

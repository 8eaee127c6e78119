"""Hot loops, compiled by numba."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import numba.extending


def kernel(function: Callable[..., Any], reorder: bool = True, strided: bool = False, **options: Any) -> Any:
    """Compile `function` at its first call, from Python or from another kernel.

    With `reorder`, sums may be regrouped and fused with products, which lets loops use vector instructions.
    With `strided`, other kernels share one compilation for arrays of any layout.
    """
    # Serial kernels that release the GIL leave numba's own thread pool, and so torch's, untouched.
    options |= {"nogil": True, "error_model": "numpy", "fastmath": reorder and {"contract", "reassoc"}}
    options["no_cfunc_wrapper"] = True
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache can be written, so each process compiles for itself
        compiled = numba.njit(**options)(function)
    # Other kernels call a copy that Python cannot, which compiles far sooner and is cached as part of them.
    options["no_cpython_wrapper"] = True
    inner: Any = numba.njit(**options)(function)
    template = inner.get_call_template

    def general(kind: Any) -> Any:
        """Left alone, numba would compile again for each constant that a kernel passes."""
        return kind.copy(layout="A") if strided and hasattr(kind, "layout") else numba.types.unliteral(kind)

    inner.get_call_template = lambda kinds, named: template(tuple(map(general, kinds)), named)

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

    vars(call).update(_numba_type_=numba.typeof(inner), inner=inner)  # the type refers to it only weakly
    return call


def leaf(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a kernel that makes and returns no arrays, and so need not count references to them."""
    return kernel(function, _nrt=False, **options)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a `leaf` into each kernel that calls it."""
    return leaf(function, forceinline=True)


def _borrowed(_: Any, kind: Any) -> Any:
    """Return a kernel's argument with no references counted to the arrays in it. It must not be returned.

    Each call would otherwise count every array of a record up and down again, by atomic instructions.
    """

    def strip(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, numba.types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        for i, member in enumerate(getattr(kind, "types", ())):
            value = builder.insert_value(
                value, strip(context, builder, member, builder.extract_value(value, i)), i
            )
        return value

    return kind(kind), lambda context, builder, _, values: strip(context, builder, kind, values[0])


borrowed: Any = numba.extending.intrinsic(_borrowed)

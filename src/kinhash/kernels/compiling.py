"""Serial Numba kernels that compile on first use."""

from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from typing import Any, TypeVar, cast

from kinhash.caching import cached_property

F = TypeVar("F", bound=Callable[..., Any])


class _Kernel:
    """Stands in for a Numba function until its first call, since importing Numba is slow."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        update_wrapper(self, function)

    @cached_property
    def _compiled(self) -> Any:
        import numba

        compiled: Any = numba.njit(nogil=True, error_model="numpy", **self._options)(self._function)
        with suppress(RuntimeError):  # No folder is writable: each process compiles for itself.
            compiled.enable_caching()
        return compiled

    @property
    def _numba_type_(self) -> Any:
        # Numba asks for this when one kernel calls another.
        return self._compiled._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)


def kernel(function: F) -> F:
    """Compile a function on first use, to run without the GIL. Its arguments are positional."""
    return cast(F, _Kernel(function, {}))


def vector_kernel(function: F) -> F:
    """A kernel whose sums may be reordered to use vector instructions. NaN keeps its meaning."""
    return cast(F, _Kernel(function, {"fastmath": {"reassoc", "contract", "arcp", "nsz"}}))

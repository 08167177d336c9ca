"""Results that a frozen value keeps, so that they are worked out once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

R = TypeVar("R")


class Keeping:
    """A base for frozen dataclasses. What is kept is no field, so `replace` and `pack` drop it."""

    def kept(self, derive: Callable[..., R], *arguments: Hashable) -> R:
        """`derive(self, *arguments)`, worked out at the first call and kept for later ones."""
        store: dict[Hashable, R] = self.__dict__.setdefault("_kept", {})
        if (derive, arguments) not in store:
            store[derive, arguments] = derive(self, *arguments)
        return store[derive, arguments]

    def release(self) -> None:
        """Free what `kept` holds."""
        self.__dict__.pop("_kept", None)

    def __getstate__(self) -> dict[str, Any]:
        # A copy, or an executor's worker, works it out again.
        return {name: value for name, value in vars(self).items() if name != "_kept"}

"""Explicit schemas for the dataclasses that are stored or sent."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

T = TypeVar("T")


def stored(*keys: str, **renamed: str) -> Callable[[type[T]], type[T]]:
    """Declare a dataclass's stored schema, so that no change to the code changes a file unseen.

    Each of `keys` holds the field of the same name, and `key="field"` one that has been renamed.
    A key that older files lack needs a field with a default.
    """
    schema = {key: key for key in keys} | renamed

    def declare(shape: Any) -> Any:
        if stray := {field.name for field in fields(shape)} ^ set(schema.values()):
            raise TypeError(f"{shape.__name__} and its stored schema differ in {sorted(stray)}")
        shape._schema = schema
        return shape

    return declare


def schema_of(shape: Any) -> dict[str, str]:
    """Fields by their stored keys. Only a caller's own classes are laid out by reflection."""
    if "_schema" in vars(shape):
        return shape._schema
    if shape.__module__.startswith("kinhash."):
        raise TypeError(f"{shape.__name__} has no stored schema")
    return {field.name: field.name for field in fields(shape)}

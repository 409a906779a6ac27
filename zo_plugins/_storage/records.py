"""Records: the dataclasses that can be stored. The NumPy arrays in a record are read-only, so copies can share them."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any, TypeVar, get_args

import numpy as np

from .._backend import Floats, Indices, Mask

T = TypeVar("T")

CLASSES: dict[str, type[Any]] = {}  # by tag
TAGS: dict[type[Any], str] = {}


def durable(tag: str) -> Callable[[type[T]], type[T]]:
    """Register a record that every later release must read.

    The tag and the fields are the storage format: any change to them needs a new `FORMAT_VERSION` and a migration.
    """
    return lambda cls: _register(cls, tag)


def disposable(cls: type[T]) -> type[T]:
    """Register a part of a method's state. Any change to it, its name included, needs only a new `revision`."""
    return _register(cls, cls.__name__)


def _register(cls: type[Any], tag: str) -> type[Any]:
    if tag in CLASSES:
        raise TypeError(f"Two records have the tag {tag!r}.")
    CLASSES[tag], TAGS[cls] = cls, tag
    initialize, arrays = cls.__init__, [field.name for field in fields(cls) if _may_be_array(field.type)]

    @wraps(initialize)
    def initialize_and_lock(self: Any, *arguments: Any, **keywords: Any) -> None:
        initialize(self, *arguments, **keywords)
        for name in arrays:
            if type(value := getattr(self, name)) is np.ndarray:
                value.setflags(write=False)

    if arrays:
        cls.__init__ = initialize_and_lock
    return cls


def _may_be_array(kind: Any) -> bool:
    return kind in (Any, Floats, Indices, Mask) or any(map(_may_be_array, get_args(kind)))


def snapshot(value: T) -> T:
    """Return a copy that later changes to `value` cannot affect. Immutable arrays and frozen records are shared."""
    copy: Any = value
    if isinstance(value, list):
        copy = [snapshot(item) for item in value]
    elif isinstance(value, dict):
        copy = {key: snapshot(item) for key, item in value.items()}
    elif type(value) in TAGS and not copy.__dataclass_params__.frozen:
        copy = type(value)(**{name: snapshot(field) for name, field in vars(value).items()})
    return copy  # type: ignore[no-any-return]

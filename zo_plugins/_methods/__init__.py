"""The methods, and the choice between them."""

from collections.abc import Mapping
from typing import Any

from .._exchange import Method
from .paper import Paper
from .paper_options import read_options
from .proxlinear.search import ProxLinear

_NAMES = ("auto", "proxlinear", "dszog", "adszog")
_MOST_DENSE_VARIABLES = 1000  # the default method keeps and factors d x d matrices
_MOST_DENSE_TERMS = 10**6  # and evaluates all of a finite sum at every point


def check_method(method: str, options: Mapping[str, Any] | None) -> tuple[str, dict[str, float]]:
    name = method.lower() if isinstance(method, str) else method
    if name not in _NAMES:
        raise ValueError(f"Unknown method {method!r}: choose one of {', '.join(map(repr, _NAMES))}.")
    checked = read_options({} if options is None else options)
    if checked and name == "proxlinear":
        raise ValueError(f"Method 'proxlinear' has no options; {sorted(checked)} belong to 'dszog' and 'adszog'.")
    return name, checked


def choose(name: str, options: dict[str, float], dimension: int, data_size: int | None) -> tuple[str, Method]:
    if name == "auto":
        large = dimension > _MOST_DENSE_VARIABLES or (data_size or 0) > _MOST_DENSE_TERMS
        name = "adszog" if options or large else "proxlinear"
    return name, ProxLinear() if name == "proxlinear" else Paper(name == "adszog", dict(options))

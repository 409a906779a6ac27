"""Limits on means that are known only from a sample: of replications, or of validation data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from .._backend import Floats, Indices, Mask
from .._storage import durable
from .constraints import PLAIN_NUMBERS, UNNAMED, distinct_names, is_labelled


@durable("estimates")
@dataclass(frozen=True, eq=False)
class Estimates:
    """Statistics of one sample for each limit. The limit is met if the true mean is at most `limit`."""

    names: list[str]
    count: Floats
    mean: Floats
    spread: Floats  # the standard deviation
    skew: Floats
    low: Floats  # this and the next are the least and the largest value
    high: Floats
    binary: Mask  # whether those are taken to be the only two, so that the mean is a share
    limit: Floats

    def __getitem__(self, which: Indices) -> "Estimates":
        columns = (getattr(self, each.name)[which] for each in fields(self)[1:])
        return Estimates([self.names[i] for i in which], *columns)

    @classmethod
    def joined(cls, parts: Sequence["Estimates | None"]) -> "Estimates | None":
        if not (found := [part for part in parts if part is not None and part.names]):
            return None
        columns = (np.concatenate([getattr(part, each.name) for part in found]) for each in fields(cls)[1:])
        return cls(distinct_names(name for part in found for name in part.names), *columns)

    def named(self, names: list[str]) -> "Estimates":
        return replace(self, names=names)


class SampleMean(float):
    """A constraint value from `mean_at_most`, with the statistics behind it."""

    estimates: Estimates


def estimates_in(value: Any, name: str = UNNAMED) -> Estimates | None:
    """Collect the statistics in a user's constraint values, under the names that `named_arrays` gives those."""
    return Estimates.joined([mean.estimates.named([label]) for label, mean in _means(value, name)])


def _means(value: Any, name: str) -> Iterator[tuple[str, SampleMean]]:
    if isinstance(value, SampleMean):
        yield name, value
    elif isinstance(value, dict) and not set(map(type, value.values())) <= PLAIN_NUMBERS:
        for key, item in value.items():
            prefix = f"{key}." if is_labelled(item) else ""
            yield from ((prefix + inner, mean) for inner, mean in _means(item, str(key)))
    elif isinstance(value, list | tuple) and not set(map(type, value)) <= PLAIN_NUMBERS:
        is_vector = all(map(np.isscalar, value))
        for i, item in enumerate(value):
            yield from _means(item, f"{name}[{i}]" if is_vector else f"{name}{i}")

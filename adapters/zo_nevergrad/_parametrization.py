"""A Nevergrad parametrization as a space. It works on values, since standardized data bounce off the bounds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import nevergrad as ng
import numpy as np
from nevergrad.parametrization import _datalayers, _layering, choice, container

from zo_plugins._backend import Floats, Mask
from zo_plugins._problem.space import Space

_CERTAIN = 50.0  # multiplies a Choice's weights, so that drawing it again gives the same option
_LEAST_POSITIVE = 1e-300  # a lower bound that has a logarithm
_NEARLY_WHOLE = 1e-9  # a bound this close to an integer differs from it by rounding alone


@dataclass(frozen=True)
class _Leaf:
    """A parameter that holds numbers: the way to it from the root, and its variables in the space."""

    path: tuple[Any, ...]
    span: slice
    shape: tuple[int, ...]
    whole: bool
    conditions: tuple[tuple[slice, int], ...]  # it counts only if each of these choices takes that option


class Variables:
    """Maps the candidates of one parametrization to points of a space, and back."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._leaves: list[_Leaf] = []
        self._columns: list[Floats] = []  # for each leaf: low, high, step, log, categorical
        self._walk(root, (), ())
        if not self._leaves:
            raise ValueError("The parametrization has nothing to optimize.")
        low, high, step, log, categorical = np.concatenate(self._columns, axis=1)
        self.space = Space.build(low, high, step=step, log=log > 0, categorical=categorical > 0, unit_box=True)

    def _walk(self, node: Any, path: tuple[Any, ...], conditions: tuple[tuple[slice, int], ...]) -> None:
        if isinstance(node, choice.BaseChoice):
            unordered = isinstance(node, ng.p.Choice) or node._ref is not None
            span = self._add(node.indices, (*path, "indices"), conditions, 0, len(node) - 1, 1, False, unordered)
            for option in range(len(node)):
                self._walk(node.choices[option], (*path, "choices", option), (*conditions, (span, option)))
        elif isinstance(node, container.Container):
            for key in sorted(node._content):
                self._walk(node[key], (*path, key), conditions)
        elif isinstance(node, ng.p.Data):
            low, high = (
                far if bound is None else bound for bound, far in zip(node.bounds, (-np.inf, np.inf), strict=True)
            )
            low, high = np.minimum(low, high), np.maximum(low, high)
            whole = bool(_layering.Int.filter_from(node))
            log = bool(_datalayers.Exponent.filter_from(node)) and bool(np.all(node.value > 0))
            low, high = (np.maximum(low, _LEAST_POSITIVE), high) if log else (low, high)
            low, high = (np.ceil(low - _NEARLY_WHOLE), np.floor(high + _NEARLY_WHOLE)) if whole else (low, high)
            self._add(node, path, conditions, low, high, whole, log, False)

    def _add(self, node: Any, path: tuple[Any, ...], conditions: Any, *columns: Any) -> slice:
        shape, first = np.shape(node.value), self._leaves[-1].span.stop if self._leaves else 0
        self._columns.append(np.array([np.broadcast_to(c, shape or (1,)).ravel() for c in columns], float))
        span = slice(first, first + self._columns[-1].shape[1])
        self._leaves.append(_Leaf(path, span, shape, bool(columns[2]), conditions))
        return span

    def _nodes(self, candidate: Any, wanted: Mask | None = None) -> Iterator[tuple[_Leaf, Any]]:
        for leaf in (leaf for leaf in self._leaves if wanted is None or wanted[leaf.span].any()):
            node = candidate
            for key in leaf.path:
                node = node[key]
            yield leaf, node

    def candidate(self, x: Floats) -> Any:
        child = self._root.spawn_child()
        self.move(child, x)
        return child

    def move(self, candidate: Any, x: Floats, before: Floats | None = None) -> None:
        """If it is known to be at `before`, only what differs is set."""
        values = self.space.values(x)
        for leaf, node in self._nodes(candidate, None if before is None else x != before):
            part = values[leaf.span].astype(np.int64 if leaf.whole else float)
            with np.errstate(divide="ignore"):  # a bound lies at infinity under tanh
                node.value = part.reshape(leaf.shape) if leaf.shape else part.item()
            if leaf.path[-1:] == ("indices",) and node._value.ndim == 2 and node.value.ndim == 1:
                node._value = node._value * _CERTAIN

    def values(self, candidate: Any) -> Floats:
        return np.concatenate([np.ravel(node.value) for _, node in self._nodes(candidate)], dtype=float)

    def inactive(self, values: Floats) -> Mask | None:
        """The variables under options that were not chosen."""
        mask = np.zeros(len(values), bool)
        for leaf in self._leaves:
            mask[leaf.span] = not all(option in values[span] for span, option in leaf.conditions)
        return mask if mask.any() else None

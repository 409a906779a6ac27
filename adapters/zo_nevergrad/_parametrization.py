"""Maps a Nevergrad parametrization to a space. Uses values, since standardized data are reflected at the bounds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import nevergrad as ng
import numpy as np
from nevergrad.parametrization import _datalayers, _layering, choice, container

from zo_plugins._backend import Floats, Mask
from zo_plugins._problem.constraints import distinct_names
from zo_plugins._problem.space import LEAST_POSITIVE, Space, check_places

_CERTAIN = 50.0  # multiplies a Choice's weights, so that resampling gives the same option
_LEAST_BASE = 1e-200  # smallest magnitude for the base of a negative power
_NEARLY_INTEGER = 1e-9  # a bound this close to an integer differs from it by rounding alone


@dataclass(frozen=True)
class _Leaf:
    """A numeric parameter: its path from the root, and its slice of the space's variables."""

    path: tuple[Any, ...]
    span: slice
    shape: tuple[int, ...]
    whole: bool
    conditions: tuple[tuple[slice, int], ...]  # (choice, option) pairs that must all hold for it to be active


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
            low, high = _bounds(node)
            whole = bool(_layering.Int.filter_from(node))
            log = bool(_datalayers.Exponent.filter_from(node)) and bool(np.all(node.value > 0))
            low, high = (np.maximum(low, LEAST_POSITIVE), high) if log else (low, high)
            low, high = (np.ceil(low - _NEARLY_INTEGER), np.floor(high + _NEARLY_INTEGER)) if whole else (low, high)
            check_places(float(np.abs(node.value).max()) * whole, repr(_name(path)))
            self._add(node, path, conditions, low, high, whole, log, False)

    def _add(self, node: Any, path: tuple[Any, ...], conditions: Any, *columns: Any) -> slice:
        shape, first = np.shape(node.value), self._leaves[-1].span.stop if self._leaves else 0
        self._columns.append(np.array([np.broadcast_to(c, shape or (1,)).ravel() for c in columns], float))
        span = slice(first, first + self._columns[-1].shape[1])
        self._leaves.append(_Leaf(path, span, shape, bool(columns[2]), conditions))
        return span

    def _nodes(self, candidate: Any, wanted: Mask | None = None) -> Iterator[tuple[_Leaf, Any]]:
        leaves = (leaf for leaf in self._leaves if wanted is None or wanted[leaf.span].any())
        return ((leaf, reduce(getitem, leaf.path, candidate)) for leaf in leaves)

    def candidate(self, x: Floats) -> Any:
        child = self._root.spawn_child()
        self.move(child, x)
        return child

    def move(self, candidate: Any, x: Floats, before: Floats | None = None) -> None:
        """Set the candidate to `x`. Given its current point `before`, set only the parameters that differ."""
        values = self.space.values(x)
        for leaf, node in self._nodes(candidate, None if before is None else x != before):
            part = values[leaf.span].astype(np.int64 if leaf.whole else float)
            with np.errstate(divide="ignore"):  # a bound lies at infinity under tanh
                node.value = part.reshape(leaf.shape) if leaf.shape else part.item()
            if leaf.path[-1:] == ("indices",) and node._value.ndim == 2 and node.value.ndim == 1:
                node._value = node._value * _CERTAIN

    def values(self, candidate: Any) -> Floats:
        return np.concatenate([np.ravel(node.value) for _, node in self._nodes(candidate)], dtype=float)

    @property
    def columns(self) -> list[str]:
        return list(self._named(self.space.values(self.space.middle()), None))

    def fields(self, values: Floats) -> dict[str, Any]:
        return {"params": self.candidate(self.space.coordinates(values)).value}

    def named(self, values: Floats) -> dict[str, Any]:
        """Return the active variables by path, for a table. A choice gives its option if constant, else its index."""
        return self._named(values, self.inactive(values))

    def _named(self, values: Floats, unread: Mask | None) -> dict[str, Any]:
        names, cells = [], []
        for leaf in self._leaves:
            options = self._options(leaf)
            name = _name(leaf.path[:-1] if options else leaf.path, called=isinstance(self._root, ng.p.Instrumentation))
            for i, position in enumerate(np.ndindex(*leaf.shape), leaf.span.start):
                if unread is None or not unread[i]:
                    index = str(list(position)) * (leaf.span.stop - leaf.span.start > 1)
                    names.append(name + index if name else f"x{i}")
                    cells.append(
                        options[int(values[i])] if options else int(values[i]) if leaf.whole else float(values[i])
                    )
        return dict(zip(distinct_names(names), cells, strict=True))

    def _options(self, leaf: _Leaf) -> list[Any]:
        node = reduce(getitem, leaf.path[:-1], self._root)
        if not (leaf.path[-1:] == ("indices",) and isinstance(node, choice.BaseChoice)):
            return []
        options = [node.choices[k] for k in range(len(node))]
        return [each.value if isinstance(each, ng.p.Constant) else k for k, each in enumerate(options)]

    def inactive(self, values: Floats) -> Mask | None:
        """Return a mask of the variables under options that were not chosen, or None if there are none."""
        mask = np.zeros(len(values), bool)
        for leaf in self._leaves:
            mask[leaf.span] = not all(option in values[span] for span, option in leaf.conditions)
        return mask if mask.any() else None


def _name(path: tuple[Any, ...], *, called: bool = False) -> str:
    """Return a dotted name. `called` drops an Instrumentation's first key (0 for arguments, 1 for keywords)."""
    return ".".join(str(key) for key in path[called:] if key != "choices")


def _bounds(node: Any) -> tuple[Floats, Floats]:
    """Return the value's bounds. Nevergrad's `bounds` are not swapped after `-p` or `1 / p`, and fail across zero."""
    limits = _datalayers.BoundLayer.filter_from(node)
    first = limits[-1]._layer_index if limits else 0
    ends = zip(limits[-1].bounds if limits else (None, None), (-np.inf, np.inf), strict=True)
    low, high = (np.array(far if bound is None else bound, float) for bound, far in ends)
    for layer in _datalayers.ForwardableOperation.filter_from(node) if limits else ():
        if layer._layer_index > first:
            if isinstance(layer, _datalayers.Power) and layer._power != 1:
                # Nevergrad inverts a power on one side of zero only, and a negative power has no value there.
                positive = node._layers[layer._layer_index - 1]._layered_get_value() >= 0
                edge = _LEAST_BASE * (layer._power < 0)
                low = np.where(positive, np.maximum(low, edge), low)
                high = np.where(positive, high, np.minimum(high, -edge))
            with np.errstate(all="ignore"):
                ends_now = layer.forward(low), layer.forward(high)
            low, high = np.fmin(*ends_now), np.fmax(*ends_now)
    return low, high

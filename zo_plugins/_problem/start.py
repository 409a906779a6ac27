"""Validation of the user's start, bounds and integrality, and their conversion to a `Space`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds

from .._backend import Array, Floats
from .._foreign import to_host
from .ranges import Catalogue, LogRange
from .space import Space, check_places
from .variables import Variables, check_same_names


class Setting(NamedTuple):
    """The search space, the start, and the variables' names."""

    space: Space
    start: Floats  # in the space's coordinates
    variables: Variables

    def present(self, x: Floats, flat: bool = False, place: Callable[[Any], Array] = np.asarray) -> Any:
        """Return a new copy of `x` in the form that the user's functions take. `place` moves an array to a backend."""
        values = self.space.values(x)
        return place(values) if flat else self.variables.present(values, place)

    @property
    def columns(self) -> list[str]:
        return self.variables.column_names(self.space.dimension)

    def fields(self, values: Floats) -> dict[str, Any]:
        variables = self.variables
        return {"x": variables.vector(values)} | ({"params": variables.present(values)} if variables.shapes else {})

    def named(self, values: Floats) -> dict[str, Any]:
        """Return a point's values by column name."""
        return dict(zip(self.columns, self.variables.cells(values), strict=True))

    def describe(self, result: Any) -> Any:
        """Add variable names and categorical choices to a result, in place."""
        variables, fields, found = self.variables, self.fields, result.get("history", {}).get("evidence")
        if variables.shapes or variables.choices:
            result.update(fields(result.x), x_last=variables.vector(result.x_last))
            for point in result.get("front", ()):
                point.update(fields(point.x))
            if found is not None:
                found["labels"] = [fields(values) for values in self.space.values(found["x"])]
        return result


def read_start(x0: Any, bounds: Any, integrality: Any) -> Setting:
    ranges: Bounds | list[Any] | None
    bounds, integrality = to_host(bounds), to_host(integrality)  # x0 may hold a catalogue's own objects
    if isinstance(x0, Mapping):
        variables, ranges, integrality = _read_named(x0, bounds, integrality)
    elif isinstance(bounds, Mapping):
        raise ValueError("bounds has names, so x0 must be a dict with the same names.")
    else:
        variables, ranges = Variables(), bounds if bounds is None or isinstance(bounds, Bounds) else list(bounds)
    listed = dict(enumerate(ranges)) if isinstance(ranges, list) else {}
    catalogues = {i: each for i, each in listed.items() if isinstance(each, Catalogue)}
    variables = replace(variables, choices={i: list(each.values) for i, each in catalogues.items() if not each.ordered})
    start = variables.numbers(x0, "x0")
    if start.ndim != 1 or not start.size:
        raise ValueError(f"x0 must be a non-empty 1-D vector, but it has shape {start.shape}.")
    if not np.isfinite(start).all():
        where = np.flatnonzero(~np.isfinite(start))[0]
        raise ValueError(f"x0 must be finite, but x0[{variables.label(where)}] is {start[where]}.")
    low, high = _read_bounds(Bounds() if ranges is None else ranges, len(start), variables)
    if ((start < low) | (start > high)).any():
        warnings.warn("x0 lies outside the bounds and was clipped to them.", stacklevel=4)
    whole = _per_variable(False if integrality is None else integrality, len(start), "integrality") != 0
    whole[list(catalogues)] = False
    low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)
    if (low > high).any():
        name = variables.label(np.flatnonzero(low > high)[0])
        raise ValueError(f"The bounds of integer variable {name} contain no integer.")
    for i in np.flatnonzero(whole).tolist():
        check_places(abs(np.clip(start[i], low[i], high[i])), variables.label(i))
    log = np.array([isinstance(listed.get(i), LogRange) for i in range(len(start))])
    space = _with_catalogues(Space.build(low, high, step=whole.astype(float), log=log), catalogues)
    whole[[i for i, each in catalogues.items() if _holds_ints(each)]] = True
    ints = [span.start for span in variables.spans.values() if span and whole[span.start : span.stop].all()]
    return Setting(space, space.locate(start)[0], replace(variables, whole=ints))


def _read_named(x0: Mapping[str, Any], bounds: Any, integrality: Any) -> tuple[Variables, list[Any], Any]:
    """Read a dict start into one range and one integrality flag per scalar. An array's apply to all its entries."""
    if not (x0 and all(isinstance(name, str) for name in x0)):
        raise ValueError("A dict start needs at least one variable, and names that are strings.")
    bounds = dict.fromkeys(x0) if bounds is None else bounds
    if not isinstance(bounds, Mapping):
        raise ValueError("x0 has names, so bounds must be a dict with the same names.")
    check_same_names(x0, bounds, "bounds")
    variables = Variables({name: _shape(value, bounds[name]) for name, value in x0.items()})
    owners = [name for name, span in variables.spans.items() for _ in span]
    if isinstance(integrality, Mapping):
        check_same_names(x0, dict.fromkeys(x0) | dict(integrality), "integrality")
        integrality = [bool(integrality.get(name)) for name in owners]
    return variables, [(None, None) if bounds[name] is None else bounds[name] for name in owners], integrality


def _shape(value: Any, bounds: Any) -> list[int]:
    """Return the shape of a named variable. A catalogue's choice is a scalar, even if it is a tuple."""
    is_choice = isinstance(bounds, Catalogue) and not bounds.ordered
    if is_choice and (not isinstance(value, list | np.ndarray) or any(value is part for part in bounds.values)):
        return []
    return list(np.shape(to_host(value)))


def _read_bounds(bounds: Bounds | list[Any], dimension: int, variables: Variables) -> tuple[Floats, Floats]:
    if isinstance(bounds, Bounds):
        low, high = (_per_variable(side, dimension, "bounds") for side in (bounds.lb, bounds.ub))
    else:
        if len(bounds) != dimension:
            raise ValueError(f"bounds must be a Bounds, or one (low, high) pair for each of the {dimension} variables.")
        low, high = np.array([_ends(each, variables.label(i)) for i, each in enumerate(bounds)], float).T
    bad = ~(low <= high) | (low == np.inf) | (high == -np.inf)
    if bad.any():
        i = np.flatnonzero(bad)[0]
        raise ValueError(
            f"The bounds of variable {variables.label(i)} are crossed or not numbers: lower {low[i]}, upper {high[i]}."
        )
    return low, high


def _ends(bounds: Any, name: str) -> tuple[float, float]:
    if isinstance(bounds, LogRange):
        return bounds.low, bounds.high
    if isinstance(bounds, Catalogue):
        return (bounds.values[0], bounds.values[-1]) if bounds.ordered else (0, len(bounds.values) - 1)
    try:
        low, high = bounds
        low = -np.inf if low is None else np.array(low, float).item()
        high = np.inf if high is None else np.array(high, float).item()
        return low, high
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The bounds of variable {name} must be one (low, high) pair, a LogRange or a Catalogue, not {bounds!r}."
        ) from error


def _per_variable(values: Any, dimension: int, name: str) -> Floats:
    array = np.array(to_host(values), float)
    if array.ndim > 1 or array.size not in (1, dimension):
        raise ValueError(f"{name} has shape {array.shape}, but x0 has {dimension} variables.")
    return np.broadcast_to(array, dimension).copy()


def _with_catalogues(space: Space, catalogues: dict[int, Catalogue]) -> Space:
    step, log, categorical, levels = space.step.copy(), space.log.copy(), space.categorical.copy(), {}
    for i, each in catalogues.items():
        categorical[i], step[i] = not each.ordered, each.values.step if isinstance(each.values, range) else 1.0
        if each.ordered and isinstance(each.values, tuple) and len(each.values) > 1:
            parts = levels[i] = np.array(each.values, float)
            step[i], log[i] = np.diff(parts).min(), parts[0] > 0 and _unevenness(np.log(parts)) < _unevenness(parts)
    return replace(space, step=step, log=log, categorical=categorical, levels=levels)


def _unevenness(places: Floats) -> float:
    """Return the gaps' coefficient of variation. A series of standard part sizes is evenly spaced on a log scale."""
    return float(np.diff(places).std() / np.diff(places).mean())


def _holds_ints(catalogue: Catalogue) -> bool:
    return isinstance(catalogue.values, range) or all(type(part) is int for part in catalogue.values)

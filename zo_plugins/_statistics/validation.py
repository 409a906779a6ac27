"""`mean_at_most`: a limit on a mean loss, as a constraint value that leaves room for a later test on unseen data."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from .._backend import Floats, Indices
from .._foreign import kind_of, to_host
from .._problem.constraints import distinct_names
from .._problem.estimates import Estimates, SampleMean
from .confidence import UNSEEN, Tally, least_counts, standard_errors, upper_bounds

LATER_LEVEL = 0.1  # of the test that the search prepares for: the default of `certify`

# Standard errors beyond that test's own bound. Two samples differ by sqrt(2) of them, so 9 limits in 10 pass.
_BEYOND = 1.8
_NAMED = 5


def mean_at_most(losses: Any, limit: float, *, groups: Any = None) -> Any:
    """Return the constraint that the mean of `losses` is at most `limit`, on new data and not only on this sample.

    Args:
        losses: One number for each example. Booleans count as 1 and 0, so `predicted != label` gives an error rate.
        limit: The largest mean that is allowed.
        groups: One label for each example, or a mapping from names to boolean masks, which may overlap. The limit
            then holds for each group.

    Returns:
        A constraint value, or a dict of them by group. It is met once the sample's mean lies about three standard
        errors inside the limit. Pass it on unchanged, so that the report and `certify` get its statistics.
    """
    values = _read_losses(losses)
    if isinstance(limit, bool) or not (isinstance(limit := to_host(limit), Real) and np.isfinite(float(limit))):
        raise ValueError(f"The limit of mean_at_most must be one finite number, not {limit!r}.")
    if float(limit) >= 1 and kind_of(losses) == "b":
        raise ValueError(f"The losses are booleans, so their limit is a share below 1, not {limit!r}.")
    for each in groups.values() if isinstance(groups, Mapping) else [groups]:
        _check_order(losses, each)
    rows = {"": np.arange(len(values))} if groups is None else _read_groups(groups, len(values))
    parts = [Tally.of(values[own, None]).estimates([name], np.array([float(limit)])) for name, own in rows.items()]
    found = Estimates.joined(parts)
    assert found is not None
    found = _with_ranges(found, values, float(limit))
    if text := too_few_rows(found):
        warnings.warn(text, stacklevel=2)
    means = [SampleMean(value) for value in aimed_values(found)]
    for i, mean in enumerate(means):
        mean.estimates = found[np.array([i])]
    return means[0] if groups is None else dict(zip(found.names, means, strict=True))


def _with_ranges(found: Estimates, values: Floats, limit: float) -> Estimates:
    """Say which values a group could have had, where its own do not show that."""
    for low in (0.0, -1.0):  # the second is for negated hits
        if np.isin(values, (low, low + 1)).all() and low <= limit < low + 1:
            return replace(found, low=0 * found.low + low, high=0 * found.low + low + 1, binary=found.count > 0)
    high = np.maximum(found.mean + (limit - found.mean) / UNSEEN, values.max())
    silent = (found.spread == 0) & (found.mean < limit)
    return replace(found, high=np.where(silent, high, found.high), binary=found.binary | silent)


def aimed_values(found: Estimates) -> Floats:
    """Return the constraint values that the search sees."""
    bounds = upper_bounds(found, LATER_LEVEL)
    bounds = np.where(
        np.isfinite(bounds), bounds, np.maximum(found.mean, found.limit) + 1
    )  # a single row shows nothing
    values: Floats = bounds + _BEYOND * standard_errors(found) - found.limit
    return values


def too_few_rows(found: Estimates, level: float = LATER_LEVEL) -> str:
    """Name the groups that could not pass a test whatever their losses, if there are any."""
    needed = least_counts(found, level)
    few = [
        f"{repr(found.names[i]) if found.names[i] else 'the sample'} has {found.count[i]:,.0f} and "
        + (f"needs at least {needed[i]:,.0f}" if needed[i] < np.inf else "no number would do for this limit")
        for i in np.flatnonzero(found.count < needed)
    ]
    listed = "; ".join(few[:_NAMED]) + f"; and {len(few) - _NAMED:,} more" * (len(few) > _NAMED)
    return f"Too few rows ever to pass a test at {percent(1 - level)} confidence: {listed}." * bool(few)


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def _check_order(losses: Any, labels: Any) -> None:
    """Rows go by position, which a pandas user may not expect."""
    if not (hasattr(losses, "iloc") and hasattr(labels, "iloc")) or len(losses) != len(labels):
        return
    if not losses.index.equals(labels.index) and losses.index.isin(labels.index).all():
        raise ValueError("losses and groups have the same pandas index in another order. Reindex one of them.")


def _read_losses(losses: Any) -> Floats:
    losses = to_host(losses)
    try:
        values = np.asarray(np.ma.filled(losses * 1.0, np.nan) if np.ma.isMaskedArray(losses) else losses, float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"mean_at_most needs losses that are numbers or booleans, with none missing: {error}"
        ) from error
    if values.ndim == 0 or values.size != len(values):
        raise ValueError(f"mean_at_most needs one loss for each example, not shape {values.shape}.")
    if not len(values):
        raise ValueError("mean_at_most was given no losses.")
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise ValueError(f"{len(bad):,} of the losses are NaN or infinite, the first at position {bad[0]}.")
    return values.ravel()


def _read_groups(groups: Any, count: int) -> dict[str, Indices]:
    """Return each group's positions among the losses."""
    if isinstance(groups, Mapping) or hasattr(groups, "columns"):
        if not (pairs := list(groups.items())):
            raise ValueError("groups is empty. Leave it out for one limit on all the losses.")
        names = distinct_names(str(name) for name, _ in pairs)
        return {name: _read_mask(name, mask, count) for name, (_, mask) in zip(names, pairs, strict=True)}
    labels = to_host(groups)
    labels = labels if isinstance(labels, list | tuple) else np.asarray(labels)
    if getattr(labels, "ndim", 1) == 0:
        raise TypeError(f"groups must be one label for each example, or a mapping of masks, not {groups!r}.")
    if len(labels) != count:
        raise ValueError(f"There are {count:,} losses, but {len(labels):,} labels in groups.")
    places: dict[Any, list[int]] = {}
    for i, label in enumerate(labels.tolist() if isinstance(labels, np.ndarray) else labels):
        places.setdefault(tuple(label) if isinstance(label, list) else label, []).append(i)
    for label, own in places.items():
        if label is None or (not isinstance(label, str) and str(label) in ("nan", "<NA>", "NaT")):
            raise ValueError(f"The label in groups is missing at position {own[0]}. Give those examples a label.")
    names = distinct_names(map(_name_of, places))
    return dict(sorted(zip(names, map(np.array, places.values()), strict=True), key=lambda pair: pair[0]))


def _name_of(label: Any) -> str:
    """Return a name that does not depend on a label's type, since 1 and 1.0 are one group in another sample."""
    if isinstance(label, tuple):
        return ", ".join(map(_name_of, label))
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _read_mask(name: str, given: Any, count: int) -> Indices:
    mask = np.asarray(to_host(given))
    if mask.shape != (count,):
        raise ValueError(f"There are {count:,} losses, but the mask of group {name!r} has shape {mask.shape}.")
    if not np.isin(mask, (0, 1)).all():
        raise TypeError(f"Group {name!r} needs a mask with a boolean for each example.")
    if not mask.any():
        raise ValueError(f"Group {name!r} is empty: its mask selects no example.")
    return np.flatnonzero(mask)

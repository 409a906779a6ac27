"""Plots of the limits at the answer."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .._backend import Floats
from ._common import MOST_LABELS, MOST_ROWS, PLAIN, checked, short, with_count

_BINS = 600  # about one for each pixel
_MOST_DOTS = 4000
_FAR = 10  # standard errors
_ON_THE_LIMIT = 1e-5  # a binding constraint's slack below this is drawn as zero


def plot_limits(result: Any) -> Figure:
    """Plot the estimate and the upper bound of each sampled limit, the one that is nearest to failing first."""
    if not (found := checked(result).get("estimates")) or not found["name"]:
        raise ValueError("This result has no estimates. They come from Replications, mean_at_most and certify.")
    names, total = found["name"][:MOST_ROWS], len(found["name"])
    estimates, errors, bounds, limits = (found[key][:MOST_ROWS] for key in ("estimate", "error", "bound", "limit"))
    # The limits of one family share their units, and others are compared by their errors.
    alike = len({re.split(r"[.\[]", name)[0] for name in names}) == 1 and np.ptp(limits) == 0
    with np.errstate(all="ignore"):
        units, origin = np.where(errors > 0, errors, (bounds - estimates) / 2), limits[0] if alike else 0.0
        scaled = [np.clip(np.nan_to_num((each - limits) / units), -_FAR, _FAR) for each in (estimates, bounds)]
    starts, ends = (estimates, bounds) if alike else scaled
    figure, axes = pyplot.subplots(figsize=(8, 1.8 + 0.26 * len(names)), layout="constrained")
    rows, colours = np.arange(len(names)), np.where(bounds <= limits, "C0", "C3").tolist()
    axes.hlines(rows, starts, ends, colors=colours)
    axes.scatter(starts, rows, c=colours, s=25, label="estimate")
    axes.scatter(ends, rows, c=colours, marker="|", s=90, label="upper bound")
    axes.axvline(origin, color="black", linewidth=0.8, label="limit")
    axes.set_yticks(rows, map(short, names), **PLAIN)
    numbers = [f"{a:.3g} to {b:.3g}, limit {c:.3g}" for a, b, c in zip(estimates, bounds, limits, strict=True)]
    axes.secondary_yaxis("right").set_yticks(rows, numbers, fontsize="small")
    axes.set(
        ylim=(len(names) - 0.5, -0.5), xlabel="mean" if alike else f"standard errors beyond the limit, up to {_FAR}"
    )
    part = f": the {len(names)} tightest of {total:,}" * (total > len(names))
    axes.set_title(f"Limits at {100 * result.confidence:.10g}% confidence{part}")
    figure.legend(loc="outside lower center", ncols=3, fontsize="small")
    return figure


def plot_slack(result: Any, name: str | None = None) -> Figure:
    """Plot the slack, -c, across one family of constraints at the answer. An indexed family shows a sample."""
    if not checked(result).constraints:
        raise ValueError("This result holds no constraint values, so there is no slack to draw.")
    name, family, span = _family(result, name)
    sampled = isinstance(family, tuple)
    positions, values = family if sampled else (np.arange(np.size(family)), np.ravel(family))
    figure, axes = pyplot.subplots(figsize=(8, 4.5), layout="constrained")
    finite = np.isfinite(values)
    slack = 0.0 - values[finite]
    _draw_slack(axes, positions[finite], slack)
    axes.axhline(0, color="black", linewidth=0.8)
    facts = [f"a sample of {len(values):,}" if sampled else with_count(len(values), "constraint")]
    facts += [f"{np.count_nonzero(~finite):,} without a finite value"] * (not finite.all())
    facts += [f"least slack {slack.min():.3g}"] if len(slack) else []
    axes.set_title(f"Slack of {short(name)} at the answer\n{', '.join(facts)}", **PLAIN)
    shape = "" if sampled or np.ndim(family) < 2 else f", flattened from shape {np.shape(family)}"
    axes.set(xlabel=f"position in the family{shape}", ylabel="slack (negative is violated)")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=(1, 2, 5, 10), min_n_ticks=1))
    marked = _mark_active(axes, result, span, positions, values)
    if result.success and 0 < marked == len(slack) and slack.max() < _ON_THE_LIMIT:
        axes.set_ylim(-100 * _ON_THE_LIMIT, 100 * _ON_THE_LIMIT)  # or rounding error would look like slack
    return figure


def _family(result: Any, name: str | None) -> tuple[str, Any, tuple[int, int]]:
    """Return a family's name, values and range of constraint indices. Labelled values are named `name.label`."""
    families, spans = result.constraints, result.history["spans"]
    groups = list(dict.fromkeys(each.partition(".")[0] for each in families))
    if name is None and len(groups) == 1:
        name = next(iter(families)) if len(families) == 1 else groups[0]
    if name is None and "broken" in result:  # of very many scenarios, show the one that binds most
        binding = (each for i in result.active for each, span in spans.items() if span[0] <= i < span[1])
        name = next((each for each in binding if each in families), None)
    if name is not None and name in families:
        return name, families[name], spans.get(name, (0, 0))  # a scenario outside the search has none
    if not spans:  # a certificate has only the values
        ends = np.cumsum([0, *map(np.size, families.values())]).tolist()
        spans = dict(zip(families, pairwise(ends), strict=True))
    members = [each for each in spans if each.startswith(f"{name}.") and each in families]
    if name is None or not members:
        raise ValueError(f"Choose a family of constraints from {groups[:20]}, not {name!r}.")
    first, stop = spans[members[0]][0], spans[members[-1]][1]
    values = np.full(stop - first, np.nan)
    for each in members:
        values[spans[each][0] - first : spans[each][1] - first] = np.ravel(families[each])
    return name, values, (first, stop)


def _draw_slack(axes: Any, positions: Any, slack: Floats) -> None:
    if len(slack) <= _MOST_DOTS:
        axes.scatter(positions, slack, s=10 if len(slack) < _BINS else 3, c=np.where(slack < 0, "C3", "C0"))
        return
    # Each bin keeps its extremes, so one violated constraint in a million stays visible.
    starts = np.linspace(0, len(slack), _BINS, endpoint=False).astype(int)
    least, most = np.minimum.reduceat(slack, starts), np.maximum.reduceat(slack, starts)
    axes.fill_between(positions[starts], least, most, alpha=0.25, linewidth=0, label="range in each bin")
    axes.plot(positions[starts], least, linewidth=0.8, label="least in each bin")
    axes.plot(positions[starts][least < 0], least[least < 0], ".", color="C3")


def _mark_active(axes: Any, result: Any, span: tuple[int, int], positions: Any, values: Floats) -> int:
    """Circle the constraints in the result's table and return their count. Names go in the legend, to avoid overlap."""
    first, stop = span
    marked, role = 0, "binds" if result.success else "in the report"
    for name, index, listed in zip(result.names, result.active, result.active_values, strict=True):
        at = np.searchsorted(positions, index - first)
        drawn = at < len(positions) and positions[at] == index - first
        # DSZOG and ADSZOG list the values at x_last, which are not those at the answer.
        if not first <= index < stop or (not drawn and result.method in ("dszog", "adszog")):
            continue
        label, marker = (f" {short(name)} ({role})", "osD^vP"[marked]) if marked < MOST_LABELS else (None, "o")
        style = {"marker": marker, "markersize": 9 if label else 5, "color": "C1", "fillstyle": "none"}
        axes.plot(index - first, -(values[at] if drawn else listed), linestyle="", label=label, **style)
        marked += 1
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small").get_texts():
            text.set(**PLAIN)
    return marked

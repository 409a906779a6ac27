"""Plots over the course of a run."""

from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from .._backend import Floats
from ._common import MOST_ROWS, PLAIN, checked, count_evaluations, say, short, with_count

_FEW = 4
_FAINT = 0.02  # a weight that cannot be told from white
_WIDE = 100  # positive values that span more than this ratio get a log axis
_ROUNDING = 1e-8  # relative to the value: a smaller decrease must not fill the axis


def plot_progress(result: Any) -> Figure:
    """Plot the best feasible value by evaluation, and the violation until one is feasible. A dot marks the answer."""
    history = _history_of_one(result)
    counts = np.r_[history["nfev"], result.nfev][: 2 * len(history["nfev"])]
    values, violations = (np.r_[history[key], history[key][-1:]] for key in ("fun", "maxcv"))
    feasible = violations == 0
    heights = (2, 1) if feasible.any() and not feasible.all() else (1,)
    figure, panels = pyplot.subplots(
        len(heights), sharex=True, squeeze=False, figsize=(7, 5), layout="constrained", height_ratios=heights
    )
    top, bottom = panels[0, 0], panels[-1, 0]
    top.set_title(_headline(result))
    count_evaluations(bottom, 1.02 * result.nfev)
    if feasible.any() or not len(counts):
        _draw_values(top, result, counts[feasible], values[feasible])
    if not feasible.all():
        _draw_violations(bottom, counts, violations)
    return figure


def _history_of_one(result: Any) -> Any:
    if "front" in checked(result):
        raise ValueError("This plot is for one objective. For several, see plot_front.")
    return result.history


def _headline(result: Any) -> str:
    if result.feasible:
        return f"Best feasible value: {result.fun:.7g}"
    if result.maxcv > 0:
        return f"No feasible point: the least violation is {result.maxcv:.3g}"
    return "No point is known to be feasible"


def _draw_values(axes: Any, result: Any, counts: Any, values: Floats) -> None:
    history = result.history
    axes.set_ylabel("objective")
    if not len(values) and not len(history["iterate_fun"]):
        say(axes, "no values to draw")
        return
    if len(values):
        # Under noise the luckiest evaluation is not the answer.
        is_answer = result.feasible and values[-1] == result.fun
        axes.step(counts, values, where="post", label="best feasible so far" if is_answer else "best single evaluation")
    if len(history["nfev"]) < _FEW and len(history["iterate_fun"]):  # with indexed constraints, few points are checked
        label = "the search's current point (may be infeasible)"
        axes.plot(history["iterate_nfev"], history["iterate_fun"], ".:", color="grey", label=label)
    if result.feasible:
        axes.plot(result.nfev, result.fun, "o", color="C1", label="answer")
    axes.legend()
    axes.ticklabel_format(axis="y", useOffset=False)
    low, high = axes.dataLim.intervaly
    if low > 0 and high > _WIDE * low:
        axes.set_yscale("log")
    elif high - low < _ROUNDING * abs(high):
        axes.set_ylim(low - 0.01 * abs(low), high + 0.01 * abs(high))


def _draw_violations(axes: Any, counts: Any, violations: Floats) -> None:
    feasible = violations == 0
    shown = min(np.count_nonzero(~feasible) + 1, len(counts))
    least = np.minimum.accumulate(np.where(feasible, np.inf, violations))[:shown]
    axes.step(counts[:shown], least, "C3", where="post")
    axes.set_ylabel("largest violation\nat the best point")
    if least[0] > _WIDE * least[-1]:
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, 1.05 * least[0])
    if feasible.any():
        first = counts[feasible][0]
        label = f"feasible from evaluation {first:,}"
        axes.axvspan(first, counts[-1], color="C2", alpha=0.15, linewidth=0, label=label)
        axes.legend()


def plot_weights(result: Any) -> Figure:
    """Plot the weights p by evaluation for the constraints that mattered most, those in the result's table first."""
    history = _history_of_one(result)
    p, names = history["p"], history["p_names"]
    places = {name: place for place, name in enumerate(result.names[: MOST_ROWS - 5])}
    place = np.array([places.get(name, len(places)) for name in names], dtype=int)
    order = np.lexsort((-p.sum(axis=0), place))
    visible = (place < len(places)) | (p.max(axis=0, initial=0) >= _FAINT * p.max(initial=0))
    shown = order[visible[order]][:MOST_ROWS]
    others = np.setdiff1d(order, shown)
    labels, table = [short(names[i]) for i in shown], p[:, shown].T
    if len(others):
        labels, table = [*labels, with_count(len(others), "other")], np.r_[table, p[:, others].sum(axis=1)[None]]
    figure, axes = pyplot.subplots(figsize=(8, 1.8 + 0.22 * len(labels)), layout="constrained")
    axes.set_title("Which constraints held the search back")
    count_evaluations(axes, history["p_nfev"][-1] if labels else result.nfev)
    if not labels:
        say(axes, "no constraint had any weight")
        return figure
    mesh = axes.pcolormesh(np.r_[0, history["p_nfev"]], np.arange(len(labels) + 1) - 0.5, table, cmap="Blues", vmin=0)
    axes.set_yticks(range(len(labels)), labels, **PLAIN)
    axes.invert_yaxis()
    figure.colorbar(mesh, label="weight")
    return figure

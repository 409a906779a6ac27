"""Pictures of a result, from any front end. They need the `plot` extra, and each returns its Matplotlib figure."""

from typing import Any

import numpy as np

from ._backend import Floats, install_hint

try:
    from matplotlib import pyplot
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError(f"zo_plugins.plots needs Matplotlib: {install_hint('plot')}.") from error

__all__ = ["plot_progress", "plot_slack", "plot_weights"]

_BINS = 600  # about one for each pixel
_MOST_DOTS = 4000
_MOST_ROWS = 25
_FEW = 4
_MOST_LABELS = 6
_LONGEST_NAME = 48
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name may hold $ or _


def plot_progress(result: Any) -> Figure:
    """The best feasible value, and the worst violation at the best point, by evaluation."""
    history = result.history
    figure, (top, bottom) = pyplot.subplots(2, sharex=True, figsize=(7, 5), layout="constrained", height_ratios=(2, 1))
    counts = np.r_[history["nfev"], result.nfev][: 2 * len(history["nfev"])]
    values, violations = (np.r_[history[key], history[key][-1:]] for key in ("fun", "maxcv"))
    feasible = violations == 0
    top.step(counts[feasible], values[feasible], where="post")
    if len(counts) <= _FEW:  # as with indexed constraints, where few points get a full check
        top.plot(
            history["iterate_nfev"], history["iterate_fun"], ".:", color="grey", label="iterate (may be infeasible)"
        )
        top.legend()
    top.ticklabel_format(axis="y", useOffset=False)
    top.set(ylabel="best feasible value")
    bottom.set(xlabel="evaluations", ylabel="worst violation", xlim=(0, 1.02 * max(result.nfev, 1)))
    if feasible.any():
        top.plot(counts[-1], values[-1], "o", color="C0")
        top.set_title(f"Best feasible value: {values[-1]:.7g}")
    else:
        _say(top, "no feasible point")
    if feasible.all():
        _say(bottom, "none at the best points")
        return figure
    shown = min(np.count_nonzero(~feasible) + 1, len(counts))
    bottom.step(
        counts[:shown], np.minimum.accumulate(np.where(feasible, np.inf, violations))[:shown], "C3", where="post"
    )
    bottom.set_yscale("log")
    if feasible.any():
        bottom.axvspan(counts[feasible][0], counts[-1], color="C2", alpha=0.15, linewidth=0, label="feasible")
        bottom.legend(loc="upper right")
    return figure


def plot_weights(result: Any) -> Figure:
    """The weights p by evaluation, for the constraints that mattered most; those that bind at the end come first."""
    history = result.history
    p, names = history["p"], history["p_names"]
    binding = np.isin(names, result.names[: _MOST_ROWS - 5])
    order = np.lexsort((-p.sum(axis=0), ~binding))
    shown, others = order[:_MOST_ROWS], order[_MOST_ROWS:]
    labels, table = [_short(names[i]) for i in shown], p[:, shown].T
    if len(others):
        labels, table = [*labels, f"{len(others):,} others"], np.r_[table, p[:, others].sum(axis=1)[None]]
    figure, axes = pyplot.subplots(figsize=(8, 1.8 + 0.22 * len(labels)), layout="constrained")
    axes.set(xlabel="evaluations", title="Weight of each constraint")
    if not labels:
        _say(axes, "no constraint had any weight")
        return figure
    mesh = axes.pcolormesh(np.r_[0, history["p_nfev"]], np.arange(len(labels) + 1) - 0.5, table, cmap="Blues", vmin=0)
    axes.set_yticks(range(len(labels)), labels, **_PLAIN)
    axes.invert_yaxis()
    figure.colorbar(mesh, label="p")
    return figure


def plot_slack(result: Any, name: str | None = None) -> Figure:
    """The slack, -c, across one family of constraints at the answer. An indexed family shows a sample."""
    families = result.constraints
    if name is None and len(families) == 1:
        (name,) = families
    if name is None or name not in families:
        raise ValueError(f"Choose a family of constraints from {list(families)[:20]}, not {name!r}.")
    family = families[name]
    positions, values = family if isinstance(family, tuple) else (np.arange(np.size(family)), np.ravel(family))
    figure, axes = pyplot.subplots(figsize=(8, 4.5), layout="constrained")
    finite = np.isfinite(values)
    _draw_slack(axes, positions[finite], -values[finite])
    axes.axhline(0, color="black", linewidth=0.8)
    size = f"a sample of {len(values):,}" if isinstance(family, tuple) else f"{len(values):,} constraints"
    axes.set_title(f"Slack of {_short(name)} ({size})", **_PLAIN)
    axes.set(xlabel="position in the family", ylabel="slack (negative is violated)")
    _mark_active(axes, result, name)
    return figure


def _draw_slack(axes: Any, positions: Any, slack: Floats) -> None:
    if len(slack) <= _MOST_DOTS:
        axes.scatter(positions, slack, s=10 if len(slack) < _BINS else 3, c=np.where(slack < 0, "C3", "C0"))
        return
    # Each bin keeps its extremes, so one violated row in a million stays visible.
    starts = np.linspace(0, len(slack), _BINS, endpoint=False).astype(int)
    least, most = np.minimum.reduceat(slack, starts), np.maximum.reduceat(slack, starts)
    axes.fill_between(positions[starts], least, most, alpha=0.25, linewidth=0, label="range")
    axes.plot(positions[starts], least, linewidth=0.8, label="tightest")
    axes.plot(positions[starts][least < 0], least[least < 0], ".", color="C3")


def _mark_active(axes: Any, result: Any, family: str) -> None:
    """One legend entry for each of the heaviest rows: labels beside the points would overlap."""
    first, stop = result.history["spans"][family]
    inside = [i for i, index in enumerate(result.active) if first <= index < stop]
    for rank, i in enumerate(inside):
        label = _short(result.names[i]) if rank < _MOST_LABELS else None
        style = {"marker": "osD^vP"[rank], "color": "C1"} if label else {"marker": ".", "color": "C1"}
        axes.plot(
            result.active[i] - first, -result.active_values[i], linestyle="", label=label and f" {label}", **style
        )
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small").get_texts():
            text.set(**_PLAIN)


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 18]}...{name[-15:]}"


def _say(axes: Any, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center")
    axes.set_yticks([])

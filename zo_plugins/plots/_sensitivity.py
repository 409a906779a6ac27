"""Plots of the importances, and of what looser limits would gain."""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from ._common import MOST_ROWS, PLAIN, checked, short

_RELAXATIONS = 9


def plot_importances(result: Any) -> Figure:
    """Plot `result.importances()`, the largest first."""
    shares = list(checked(result).importances().items())
    names, values = zip(*shares[:MOST_ROWS], strict=True)
    figure, axes = pyplot.subplots(figsize=(8, 1.4 + 0.26 * len(names)), layout="constrained")
    axes.bar_label(axes.barh(range(len(names)), values), fmt="%.2f", padding=3, fontsize="small")
    axes.set_yticks(range(len(names)), map(short, names), **PLAIN)
    axes.set(
        ylim=(len(names) - 0.5, -0.5), xlim=(0, 1.1 * max(values) or 1), xlabel="share of the objective's variation"
    )
    axes.set_title(
        "Importance around the good points" + f": {len(names)} of {len(shares):,}" * (len(shares) > MOST_ROWS)
    )
    return figure


def _rank(sign: float, entry: dict[str, Any]) -> tuple[bool, float]:
    return entry["chance_feasible"] == 0, sign * entry["fun"]


def plot_what_if(result: Any, relaxed: Mapping[str, float]) -> Figure:
    """Plot the value of `result.what_if` as those limits are relaxed together, from not at all to the full amounts."""
    analysis, shares = checked(result)._analysis(), np.linspace(0, 1, _RELAXATIONS)
    last = analysis.what_if(relaxed)  # first, since it checks them
    if not (relaxed and np.isfinite([*relaxed.values()]).all()):
        raise ValueError("plot_what_if needs a finite amount for at least one limit.")
    found = [*(analysis.what_if({name: k * each for name, each in relaxed.items()}) for k in shares[:-1]), last]
    (name, amount), single = next(iter(relaxed.items())), len(relaxed) == 1
    if min(relaxed.values()) >= 0:  # a point that met tighter limits meets these too
        rank = partial(_rank, -1.0 if result.maximize else 1.0)
        found = list(accumulate(found, lambda *pair: min(pair[::-1], key=rank)))
    spots = shares * (amount if single else 1.0)
    values = np.array([np.nan if each["chance_feasible"] == 0 else each["fun"] for each in found])
    figure, axes = pyplot.subplots(figsize=(8, 4.5), layout="constrained")
    axes.plot(spots, values, color="C0", linewidth=0.8)
    for source, fill in (("seen", "full"), ("predicted", "none")):
        own = np.array([each["source"] == source for each in found])
        axes.plot(spots[own], values[own], "o", color="C0", fillstyle=fill, label=source)
    if (none := np.isnan(values)).any():
        axes.plot(
            spots[none],
            0 * spots[none] + 0.03,
            "x",
            c="C3",
            transform=axes.get_xaxis_transform(),
            label="nothing feasible",
        )
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_xlabel(f"relaxation of {short(str(name))}" if single else "share of the relaxations", **PLAIN)
    axes.set(ylabel="best feasible value", title="What looser limits would gain")
    axes.legend(fontsize="small")
    return figure

"""The plot of a front."""

from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from .._backend import Floats
from ._common import MOST_LABELS, PLAIN, checked, say, short, with_count

_FREE, _OTHER = "no constraint binds", "another binds"


def plot_front(result: Any) -> Figure:
    """Plot the front for each pair of objectives. A star marks `result.x`, and colours mark binding constraints."""
    if "front" not in checked(result):
        raise ValueError("This result has one objective, and so no front. See plot_progress.")
    names, count = [short(name) for name in result.objective_names], len(result.objective_names) - 1
    size = (8, 5) if count == 1 else (2 + 3 * count, 3 * count)
    figure, panels = pyplot.subplots(
        count, count, sharex="col", sharey="row", squeeze=False, figsize=size, layout="constrained"
    )
    figure.suptitle(
        f"The front: {with_count(len(result.front), 'point')} after {with_count(result.nfev, 'evaluation')}"
    )
    labels = [
        f"{name} ({'higher' if up else 'lower'} is better)" for name, up in zip(names, result.maximize, strict=True)
    ]
    groups = _by_binding(result.front)
    dot_size = 7 if len(result.front) < 200 else 4
    for i, j in combinations(range(count + 1), 2):
        axes = panels[j - 1, i]
        for k, (label, values) in enumerate(groups.items()):
            colour = {_FREE: "C0", _OTHER: "grey"}.get(label, f"C{1 + k}")
            axes.plot(*values[:, [i, j]].T, ".", color=colour, markersize=dot_size, label=label)
        if groups:
            axes.ticklabel_format(useOffset=False)
            axes.plot(*result.fun[[i, j]], "k*", markersize=13, fillstyle="none", label="the balanced choice")
        else:
            say(axes, "no feasible point")
    for i in range(count):
        panels[-1, i].set_xlabel(labels[i], **PLAIN)
        panels[i, 0].set_ylabel(labels[i + 1], **PLAIN)
        for unused in panels[i, i + 1 :]:
            unused.remove()
    if groups:
        handles = panels[0, 0].get_lines()
        place: Any = "outside right center" if count == 1 else "upper right"
        for text in figure.legend(handles, [*groups, "the balanced choice"], loc=place, fontsize="small").get_texts():
            text.set(**PLAIN)
    return figure


def _by_binding(front: list[Any]) -> dict[str, Floats]:
    """Group the points' objective values by legend label: each under the commonest constraint that binds at it."""
    commonest = Counter(name for point in front for name in point.get("binding", ())).most_common()
    groups: dict[str, Floats] = {}
    for name, _ in commonest:
        if len(groups) < MOST_LABELS - 1 and (mine := [point.fun for point in front if name in point.binding]):
            groups[f"{short(name)} binds"] = np.array(mine)
            front = [point for point in front if name not in point.binding]
    for label, binds in ((_OTHER, True), (_FREE, False)):
        if mine := [point.fun for point in front if bool(point.get("binding")) == binds]:
            groups[label] = np.array(mine)
    return groups

"""Plots of a result from any front end. They need the `plot` extra, and each returns its Matplotlib figure."""

import re
from collections import Counter
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from ._backend import Floats, install_hint

try:
    from matplotlib import pyplot
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError(f"zo_plugins.plots needs Matplotlib: {install_hint('plot')}.") from error

__all__ = ["plot_front", "plot_limits", "plot_progress", "plot_slack", "plot_weights"]

_BINS = 600  # about one for each pixel
_MOST_DOTS = 4000
_MOST_ROWS = 25
_FEW = 4
_FAR = 10  # standard errors
_MOST_LABELS = 6
_LONGEST_NAME = 48
_FAINT = 0.02  # a weight that cannot be told from white
_WIDE = 100  # positive values that span more than this ratio get a log axis
_ROUNDING = 1e-8  # relative to the value: a smaller decrease must not fill the axis
_ON_THE_LIMIT = 1e-5  # a binding constraint's slack below this is drawn as zero
_FREE, _OTHER = "no constraint binds", "another binds"
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name may hold $ or _


def plot_front(result: Any) -> Figure:
    """Plot the front for each pair of objectives. A star marks `result.x`, and colours mark binding constraints."""
    if "front" not in _checked(result):
        raise ValueError("This result has one objective, and so no front. See plot_progress.")
    names, count = [_short(name) for name in result.objective_names], len(result.objective_names) - 1
    size = (8, 5) if count == 1 else (2 + 3 * count, 3 * count)
    figure, panels = pyplot.subplots(
        count, count, sharex="col", sharey="row", squeeze=False, figsize=size, layout="constrained"
    )
    figure.suptitle(f"The front: {_counted(len(result.front), 'point')} after {_counted(result.nfev, 'evaluation')}")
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
            _say(axes, "no feasible point")
    for i in range(count):
        panels[-1, i].set_xlabel(labels[i], **_PLAIN)
        panels[i, 0].set_ylabel(labels[i + 1], **_PLAIN)
        for unused in panels[i, i + 1 :]:
            unused.remove()
    if groups:
        handles = panels[0, 0].get_lines()
        place: Any = "outside right center" if count == 1 else "upper right"
        for text in figure.legend(handles, [*groups, "the balanced choice"], loc=place, fontsize="small").get_texts():
            text.set(**_PLAIN)
    return figure


def _by_binding(front: list[Any]) -> dict[str, Floats]:
    """Group the points' objective values by legend label: each under the commonest constraint that binds at it."""
    commonest = Counter(name for point in front for name in point.get("binding", ())).most_common()
    groups: dict[str, Floats] = {}
    for name, _ in commonest:
        if len(groups) < _MOST_LABELS - 1 and (mine := [point.fun for point in front if name in point.binding]):
            groups[f"{_short(name)} binds"] = np.array(mine)
            front = [point for point in front if name not in point.binding]
    for label, binds in ((_OTHER, True), (_FREE, False)):
        if mine := [point.fun for point in front if bool(point.get("binding")) == binds]:
            groups[label] = np.array(mine)
    return groups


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
    _count_evaluations(bottom, 1.02 * result.nfev)
    if feasible.any() or not len(counts):
        _draw_values(top, result, counts[feasible], values[feasible])
    if not feasible.all():
        _draw_violations(bottom, counts, violations)
    return figure


def _history_of_one(result: Any) -> Any:
    if "front" in result:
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
        _say(axes, "no values to draw")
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
    places = {name: place for place, name in enumerate(result.names[: _MOST_ROWS - 5])}
    place = np.array([places.get(name, len(places)) for name in names], dtype=int)
    order = np.lexsort((-p.sum(axis=0), place))
    visible = (place < len(places)) | (p.max(axis=0, initial=0) >= _FAINT * p.max(initial=0))
    shown = order[visible[order]][:_MOST_ROWS]
    others = np.setdiff1d(order, shown)
    labels, table = [_short(names[i]) for i in shown], p[:, shown].T
    if len(others):
        labels, table = [*labels, _counted(len(others), "other")], np.r_[table, p[:, others].sum(axis=1)[None]]
    figure, axes = pyplot.subplots(figsize=(8, 1.8 + 0.22 * len(labels)), layout="constrained")
    axes.set_title("Which constraints held the search back")
    _count_evaluations(axes, history["p_nfev"][-1] if labels else result.nfev)
    if not labels:
        _say(axes, "no constraint had any weight")
        return figure
    mesh = axes.pcolormesh(np.r_[0, history["p_nfev"]], np.arange(len(labels) + 1) - 0.5, table, cmap="Blues", vmin=0)
    axes.set_yticks(range(len(labels)), labels, **_PLAIN)
    axes.invert_yaxis()
    figure.colorbar(mesh, label="weight")
    return figure


def plot_limits(result: Any) -> Figure:
    """Plot the estimate and the upper bound of each sampled limit, the one that is nearest to failing first."""
    if not (found := _checked(result).get("estimates")) or not found["name"]:
        raise ValueError("This result has no estimates. They come from Replications, mean_at_most and certify.")
    names, total = found["name"][:_MOST_ROWS], len(found["name"])
    estimates, errors, bounds, limits = (found[key][:_MOST_ROWS] for key in ("estimate", "error", "bound", "limit"))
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
    axes.set_yticks(rows, map(_short, names), **_PLAIN)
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
    if not _checked(result).constraints:
        raise ValueError("This result holds no constraint values, so there is no slack to draw.")
    name, family, span = _family(result, name)
    sampled = isinstance(family, tuple)
    positions, values = family if sampled else (np.arange(np.size(family)), np.ravel(family))
    figure, axes = pyplot.subplots(figsize=(8, 4.5), layout="constrained")
    finite = np.isfinite(values)
    slack = 0.0 - values[finite]
    _draw_slack(axes, positions[finite], slack)
    axes.axhline(0, color="black", linewidth=0.8)
    facts = [f"a sample of {len(values):,}" if sampled else _counted(len(values), "constraint")]
    facts += [f"{np.count_nonzero(~finite):,} without a finite value"] * (not finite.all())
    facts += [f"least slack {slack.min():.3g}"] if len(slack) else []
    axes.set_title(f"Slack of {_short(name)} at the answer\n{', '.join(facts)}", **_PLAIN)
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
        label, marker = (f" {_short(name)} ({role})", "osD^vP"[marked]) if marked < _MOST_LABELS else (None, "o")
        style = {"marker": marker, "markersize": 9 if label else 5, "color": "C1", "fillstyle": "none"}
        axes.plot(index - first, -(values[at] if drawn else listed), linestyle="", label=label, **style)
        marked += 1
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small").get_texts():
            text.set(**_PLAIN)
    return marked


def _checked(result: Any) -> Any:
    if not isinstance(result, dict):
        raise TypeError(f"A plot needs a result, not {type(result).__name__}. For a study, use study_result(study).")
    return result


def _count_evaluations(axes: Any, last: float) -> None:
    axes.set(xlabel="evaluations", xlim=(0, max(last, 1)))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=(1, 2, 5, 10)))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 18]}...{name[-15:]}"


def _say(axes: Any, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center")
    axes.set_yticks([])

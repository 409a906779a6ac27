"""Limits that are known from a sample, as a result shows them: in columns, and in sentences."""

from typing import Any

import numpy as np

from .._backend import TINY
from .._engine.replications.schedule import LAST_WAGER
from .._engine.view import RunView
from .._problem.estimates import Estimates
from .._problem.evaluation import Evaluation
from .._statistics.confidence import counts_needed, least_count, standard_errors, upper_bounds
from .._statistics.validation import LATER_LEVEL, aimed_values, percent, too_few_rows

_COLUMNS = ("estimate", "error", "bound", "limit", "count")


def columns_at(parts: list[tuple[Estimates, float]]) -> dict[str, Any]:
    """Return the estimates with their bounds at those levels, the one that is nearest to failing first."""
    if (found := Estimates.joined([each for each, _ in parts])) is None:
        return {"name": []} | {name: np.zeros(0) for name in _COLUMNS}
    bounds = np.concatenate([upper_bounds(each, level) for each, level in parts])
    with np.errstate(all="ignore"):
        order = np.argsort(-np.nan_to_num((bounds - found.limit) / (bounds - found.mean + TINY)), kind="stable")
    values = found.mean, standard_errors(found), bounds, found.limit, found.count.astype(np.int64)
    return {"name": found[order].names} | {name: each[order] for name, each in zip(_COLUMNS, values, strict=True)}


def _tested(point: Evaluation) -> list[tuple[Estimates, float]]:
    """Return the estimates of each large sample at the point, with the level at which it was tested."""
    digests = point.simulations.digests if point.simulations else []
    samples = ((each.sample, 1 - (each.cases.confidence or 0.0)) for each in digests if each.sample)
    return [(each.estimates, (each.wager or 1.0) * level) for each, level in samples if each.estimates]


def own_estimates(run: RunView, point: Evaluation) -> Estimates | None:
    """Return the statistics from `mean_at_most`. A method's copy of a point may have lost them."""
    same = (each.estimates for each in run.archive.points() if each.source_id == point.source_id)
    return point.estimates or next(same, None)


def estimate_fields(run: RunView, point: Evaluation | None) -> dict[str, Any]:
    """Return the fields of a result that has such limits."""
    parts = [] if point is None else _tested(point)
    if point is not None and (own := own_estimates(run, point)) is not None:
        parts.append((own, LATER_LEVEL))
    if not (parts or run.problem.is_random):
        return {}
    return {"estimates": columns_at(parts), "confidence": run.problem.confidence or 1 - LATER_LEVEL}


def meets_the_rest(run: RunView, point: Evaluation) -> bool:
    """Whether every constraint that does not come from a sample is known to be met."""
    truth = point.in_truth()
    if run.problem.is_random and point.simulations is not None:
        exact = (digest for digest in point.simulations.digests if digest.sample is None)
        return point.simulations.others <= 0 and all(digest.complete and digest.largest <= 0 for digest in exact)
    if truth.feasible or point.estimates is None or point.outputs is None or point.simulations is not None:
        return truth.feasible and truth.fully_checked
    values, aimed = run.backend.host(point.constraints), aimed_values(point.estimates)
    return point.fully_checked and (values > 0).sum() <= (aimed > 0).sum() and point.max_constraint <= aimed.max()


def shortfall(found: Estimates, level: float, unit: str) -> str:
    """Name the limit that is farthest from passing a test at that level, and say what would help."""
    table = columns_at([(found, level)])
    if not table["name"] or table["bound"][0] <= table["limit"][0]:
        return ""
    name, (estimate, _, bound, limit, count) = table["name"][0], (table[key][0] for key in _COLUMNS)
    needed, others = (
        counts_needed(found, level)[found.names.index(name)],
        int(np.sum(table["bound"] > table["limit"])) - 1,
    )
    text = f"{name!r} is estimated at {estimate:.4g} from {count:,} {unit}, and may be up to {bound:.4g}"
    text += f", against a limit of {limit:.4g}" + f"; {others:,} other limit{'s' * (others > 1)} failed too" * (
        others > 0
    )
    if needed < np.inf:
        return f"{text}. If that estimate is right, about {max(needed, count + 1):,.0f} {unit} would show it."
    return f"{text}. More {unit} are unlikely to help: relax that limit, or search further."


def sentences(run: RunView, point: Evaluation, *, feasible: bool) -> list[str]:
    """Say what the samples have shown at the answer."""
    parts = _of_replications(run, point, feasible=feasible) if run.problem.is_random else []
    if (found := own_estimates(run, point)) is None:
        return parts
    if few := too_few_rows(found):
        return [*parts, few]
    tight = (aimed_values(found) > 0) & (found.mean < found.limit)
    if feasible:
        parts.append("The sample that the search saw flatters x. To test its limits on unseen data, use `certify`.")
    elif tight.any():
        i = int(np.argmax(np.where(tight, aimed_values(found), -np.inf)))
        rows = counts_needed(found, LATER_LEVEL, power=0.97)[i]
        parts.append(
            f"{found.names[i]!r} is within its limit on this sample, but too narrowly for a later test on "
            f"{found.count[i]:,.0f} rows. About {rows:,.0f} rows would leave enough room, and `certify` may still pass."
        )
    return parts


def _of_replications(run: RunView, point: Evaluation, *, feasible: bool) -> list[str]:
    tested, confidence = _tested(point), percent(run.problem.confidence or 0.0)
    samples = point.simulations.samples if point.simulations else []
    count = max((int(found.count.max(initial=0)) for found, _ in tested), default=0)
    if feasible:
        parts = [f"Every limit holds at x with {confidence} confidence, by {count:,.0f} fresh replications."]
        if not run.has_varied:
            parts.append("No output has varied between them. Check that simulate draws from its `rng`.")
        return parts * (count > 0)
    parts = [f"No point has been shown to be feasible at {confidence} confidence."]
    if failed := sum(sample.failed for sample in samples):
        parts.append(f"At x, {failed:,} replications failed, which breaks any share and leaves any mean unknown.")
    if texts := list(filter(None, (shortfall(found, level, "replications") for found, level in tested))):
        return [*parts, f"At x, {texts[0]}"]
    if not failed and point.feasible:
        risks = [(s, 1 - (c.confidence or 0.0)) for c in run.problem.scenarios if c.is_random for s in c.risks.values()]
        least = max((least_count(share, LAST_WAGER * level) for share, level in risks), default=0)
        needed = f", which takes at least {least:,} of them" * (least > 0)
        parts.append(f"x looks feasible, but has not passed a test on fresh replications yet{needed}.")
    return parts

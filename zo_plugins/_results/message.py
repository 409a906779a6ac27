"""A result's message: what happened, which constraints are at fault, and what to do."""

from .._engine.archive import Archive
from .._engine.failures import is_marker
from .._engine.trial_result import PRUNED
from .._engine.view import RunView
from .._methods.common.protocol import Culprit, Diagnosis, Status
from .._problem.constraints import OMITTED, ConstraintLayout
from .._problem.evaluation import OBJECTIVE, Evaluation, rows_of_outputs
from .._problem.simulations import Name, title_of
from .estimates import sentences
from .selection import Answer

_NAMED = 3  # culprits or causes in one sentence
_USUAL_MARKER = 1e9  # a smaller round objective is more likely a true cost than a marker of failure

STATUS_TEXTS = {
    Status.CONVERGED: "Converged to a local optimum.",
    Status.BUDGET: "The budget was spent before the search converged. More evaluations may do better.",
    Status.NOISE: (
        "Reached the noise level: the values are too noisy, rounded or stepped to show any further gain. "
        "More precise evaluations would let x lie closer to its limits."
    ),
    Status.INFEASIBLE: (
        "Locally infeasible: no nearby point meets all the constraints. "
        "Relax one of the conflicting constraints, widen the bounds, or start elsewhere."
    ),
    Status.UNBOUNDED: "Unbounded: the objective improves without limit. Add bounds or a constraint.",
    Status.FAILING: "Evaluations are failing to give a value.",
    Status.STALLED: "Stalled: no step helps, but optimality could not be shown. Other starts may do better.",
    Status.SOFT: (
        "Settled at the minimum of the penalized objective, which lies outside the feasible set; it is `x_last`. "
        "Raise the option `beta`, or use the default method, if the constraints are hard."
    ),
    Status.STOPPED: "Stopped by the callback or by an exception.",
}
_FRONT_TEXTS = {
    Status.CONVERGED: "The front has settled: the last evaluations added nothing to it that matters.",
    Status.NOISE: "The front has settled, as far as the noise lets it show.",
    Status.UNBOUNDED: "Unbounded: an objective improves without limit. Add bounds or a constraint.",
}
_RANDOM_TEXTS = {
    Status.NOISE: "Reached the precision that the replications allow. More would let x lie closer to its limits.",
}
_DIAGNOSES = {
    Diagnosis.NO_BETTER_NEIGHBOUR: (
        "No neighbour is better: each integer was moved by one place, each category to up to 16 other choices, "
        "and combinations of moves were tried where a model promised a gain."
    ),
    Diagnosis.IMPLICIT_EQUALITY: (
        "The constraints leave no room between them, like an equality written as two inequalities: "
        "declare it with `equality(h, tol)`."
    ),
    Diagnosis.FLAT_VIOLATION: "A violated constraint gave no slope{}; if it is pass/fail, return how far off it is.",
    Diagnosis.KINK: "A function has a kink here{}; if it is a maximum of several limits, return them separately.",
    Diagnosis.HIDDEN_CONSTRAINT: "Evaluations fail just beyond x; a constraint that marks that edge would help.",
    Diagnosis.OUTLIERS: "Some values were outliers, which a second evaluation did not bear out; they were set aside.",
}


def message(run: RunView, status: Status, answer: Answer) -> str:
    archive, layout, recheck = run.archive, run.layout, run.recheck
    texts = STATUS_TEXTS | (_FRONT_TEXTS if run.problem.multiobjective else {})
    parts = [(texts | _RANDOM_TEXTS if run.problem.is_random else texts)[status]]
    if answer.point is not None and recheck.outage:
        parts.append("They also fail where they once worked, as in an outage. The answer is from before that.")
    elif answer.point is not None and recheck.failing == answer.point.source_id:
        parts.append("x once had this value, but now fails whenever it is evaluated, though other points do not.")
    if recheck.doubts_before(run.report) is not None:
        parts.append(
            "An earlier answer was evaluated again, and gave other values. Until a few more evaluations have shown "
            "whether the function has changed, those before it are left out."
        )
    elif answer.point is not None and not (answer.feasible or run.problem.is_random):
        parts.append(_why_not_feasible(answer.point))
    parts += [] if answer.point is None else sentences(run, answer.point, feasible=answer.feasible)
    parts += _scenarios(run, answer)
    for diagnosis, text in _DIAGNOSES.items():
        if diagnosis in run.report.diagnoses and not recheck.outage:
            names = [_name(each, layout) for each in run.report.culprits if each.diagnosis == diagnosis]
            parts.append(text.format(f" ({', '.join(names[:_NAMED])})" if names else ""))
    blocked = [each for each in run.report.culprits if each.diagnosis == Diagnosis.BLOCKED_STEP]
    for each in sorted(blocked, key=lambda each: -each.gain)[:_NAMED] if answer.feasible else ():
        parts.append(
            f"One more step would gain {each.gain:.6g}, but breaks {_name(each, layout)} by {each.excess:.6g}."
        )
    if run.report.noisy and run.report.search is not None:
        parts.append("The values are noisy: a model chose x, and `shortlist()` has its estimate of the value there.")
    elif answer.noisy and not archive.front.points and status == Status.BUDGET:
        parts.append("The values are noisy.")
    if answer.noisy and archive.front.points:
        parts.append(
            "The values are noisy. Each point of the front has passed the test of feasibility, but its objectives "
            "rest on one evaluation, which may have been lucky."
        )
    if answer.point is not None and is_marker(answer.point) and answer.point.objective_values.max() >= _USUAL_MARKER:
        parts.append("The value at x is huge and round. If your function marks a failure so, make it return NaN.")
    elif archive.counts.set_aside:
        parts.append(
            f"At {archive.counts.set_aside} of the points, a huge round value looked like a penalty, "
            "so the search steered around it."
        )
    if archive.epochs:
        parts.append("The function has changed: earlier evaluations no longer hold, and are left out.")
        if gone := _dropped_constraints(run, layout):
            parts.append(
                f"It no longer gives {', '.join(map(repr, gone[:_NAMED]))}, so x has not been checked for that."
            )
    if any(cause.startswith(OMITTED) for cause in archive.causes) and not _dropped_constraints(run, layout):
        parts.append("A constraint that is left out is not known to be met. Give it as -inf where it does not apply.")
        parts += ["If the study has dropped it, call `mark_changed(study)`."] * (run.log is None)
    return " ".join(parts + _failures(archive))


def broken_at(point: Evaluation | None) -> list[Name]:
    return (
        [name for digest in point.simulations.digests for name in digest.broken] if point and point.simulations else []
    )


def _scenarios(run: RunView, answer: Answer) -> list[str]:
    if answer.point is None or (found := answer.point.simulations) is None:
        return []
    total = sum(cases.count for cases in run.problem.scenarios if not cases.is_random)
    count = sum(each.count for each in found.digests if not each.cases.is_random)
    broken, parts = [repr(title_of(name)) for name in broken_at(answer.point)], []
    listed = ", ".join(broken[:_NAMED]) + (" and others; see `broken`" if len(broken) > _NAMED else "")
    if answer.feasible and broken:
        parts.append(f"x breaks {len(broken):,} of the {total:,} scenarios, as `may_fail` allows: {listed}.")
    elif broken:
        parts.append(f"x breaks {listed}.")
    if count < total:
        parts.append(f"Only {count:,} of the {total:,} scenarios have run at x.")
    if found.cause:
        parts.append(f"At x, {found.cause}.")
    return (
        parts
        + ["The search has got further, but x is the best point at which all the scenarios are known to hold."]
        * answer.lagging
    )


def _dropped_constraints(run: RunView, layout: ConstraintLayout) -> list[str]:
    earlier = run.log.layouts[-2:-1] if run.log and run.archive.first else []
    names = (name.partition("[")[0] for old in earlier for name in old.lacking_in(layout.families))
    return [name for name in dict.fromkeys(names) if name not in layout.by_name]


def _why_not_feasible(point: Evaluation) -> str:
    if not point.feasible:
        return "No feasible point was found; x is the least violating one."
    if not point.fully_checked:
        return "Feasibility is unchecked: not every constraint was observed at x, or not all the data."
    return "x looked feasible, but only by less than the noise, so it does not count as feasible."


def _name(culprit: Culprit, layout: ConstraintLayout) -> str:
    if culprit.output == OBJECTIVE:
        return "the objective"
    return repr(layout.name_at(rows_of_outputs(culprit.output)))


def _failures(archive: Archive) -> list[str]:
    counts, causes = archive.counts, dict(archive.causes)
    pruned, parts = causes.pop(PRUNED, 0), []
    if failed := counts.nfail - pruned:
        commonest = sorted(causes.items(), key=lambda item: -item[1])[:_NAMED]
        reasons = "; ".join(f"{cause} ({count})" for cause, count in commonest)
        parts.append(f"{failed} of {counts.nfev} evaluations failed" + (f": {reasons}." if reasons else "."))
    return parts + [f"{pruned} of {counts.nfev} trials were pruned."] * (pruned > 0)

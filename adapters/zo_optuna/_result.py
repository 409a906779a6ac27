"""`study_result`: a study's result in the form that `minimize` returns."""

import numpy as np
import optuna

from zo_plugins._session import STATUS_TEXTS, Result, Status, with_log

from ._constraints import constraints_of
from ._parameters import use_own_ranges
from ._sampler import ZOMinimaxSampler, signs_of
from ._tables import StudyLines, trial_constraints, value_columns


def study_result(study: optuna.Study) -> Result:
    """Return a study's result as `minimize` would, plus `params`, `param_names` (the order of `x`) and `trial`.

    The result is read from the study's storage, so the study may have been loaded with any sampler.
    """
    sampler = getattr(study.sampler, "_base_sampler", study.sampler)  # PartialFixedSampler hides the real one
    ours = isinstance(sampler, ZOMinimaxSampler)
    if not isinstance(sampler, ZOMinimaxSampler):
        sampler = ZOMinimaxSampler(seed=0)
    with sampler._lock:
        attachment = sampler._attach(study)
        search = attachment.log.current()
    if search.session is None:
        raise ValueError("The study has no finished trial with parameters yet.")
    result, answer = search.session.result(signs=signs_of(study)), search.session.answer().point
    trial = None if answer is None else attachment.store.trial(answer.source_id)
    result.update(
        params={} if trial is None else dict(trial.params),
        param_names=list(search.state.parameters.described),
        trial=None if trial is None else trial.number,
        nfev=search.state.frontier - len(search.state.unfinished),
    )
    if (found := result.history["evidence"]) is not None:
        trials = filter(None, map(attachment.store.trial, found["ids"].tolist()))
        found["labels"] = [{"params": dict(each.params), "trial": each.number} for each in trials]
    use_own_ranges(result.x, trial, search.state.parameters)
    for point in result.get("front", ()):
        if (trial := attachment.store.trial(point.evaluation)) is not None:
            point.update(params=dict(trial.params), trial=trial.number)
            use_own_ranges(point.x, trial, search.state.parameters)
    if "front" in result:
        result.update(objective_names=study.metric_names or result.objective_names)
    if not (ours or attachment.log.has_commits):
        advice = (
            "Another sampler chose these trials, so this is only the best of them. ZOMinimaxSampler can go on from it."
        )
        result.update(method="none", message=result.message.replace(STATUS_TEXTS[Status.BUDGET], advice))
    archive = search.session.archive
    first = archive.first
    late = {name: number for name, number in search.state.first_seen.items() if first and number > first.source_id}
    if late:
        name = max(late, key=late.__getitem__)
        advice = f"The trials before {late[name]} lack the constraint {name!r}, so they no longer hold as feasible."
        result.update(message=f"{result.message} {advice}")
    if archive.epochs or late:
        best = "`best_trials` still count" if "front" in result else "`best_trial` still counts"
        result.update(message=f"{result.message} Optuna's own {best} those trials.")
    if trial is not None and answer is not None and (constraints_of(trial).truncated or answer.outputs is None):
        for name, stored in trial_constraints(trial).items():  # NaN where truncation dropped a value
            if name in result.constraints and np.shape(seen := result.constraints[name]) == np.shape(stored):
                result.constraints[name] = np.where(np.isfinite(seen), seen, stored)[()]
    lines = StudyLines(study, archive.epochs, archive.struck, search.state.parameters)
    return with_log(result, lines, value_columns(study))

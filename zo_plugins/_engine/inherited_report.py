"""The parts of a method's last report that still hold after its state has been dropped."""

from dataclasses import replace

import numpy as np

from .._methods.common.protocol import Diagnosis, MethodReport, Status
from .._problem.evaluation import Evaluation

_SAME = 1e-7  # relative difference in f below which the new search has found the old optimum


def combined(new: MethodReport, old: MethodReport) -> MethodReport:
    """Return the report of a warm-started method, merged with the `old` one of the dropped state."""
    if new.iterate is None:
        return old if new.status == Status.RUNNING else replace(old, status=new.status)
    if new.status == Status.CONVERGED and not new.rough:
        return new
    # Until the new search has found the noise too, what it takes for feasible may be luck.
    own = new.surely_feasible if new.rough or not old.rough else None
    if _still_stands(old, new, own):
        return old
    if not old.rough:
        return new
    diagnoses = sorted({*new.diagnoses, Diagnosis.ROUGH})
    sure = min(filter(None, (old.surely_feasible, own)), key=lambda point: point.f, default=None)
    return replace(new, noisy=new.noisy or old.noisy, surely_feasible=sure, diagnoses=diagnoses)


def _still_stands(old: MethodReport, new: MethodReport, own: Evaluation | None) -> bool:
    """Whether `old` holds: a success until a better point is found, any other until the new search moves or ends."""
    holder = old.surely_feasible
    if old.status in (Status.CONVERGED, Status.NOISE) and holder is not None:
        return own is None or own.f >= holder.f - _SAME * abs(holder.f)
    unmoved = old.iterate is not None and new.iterate is not None and np.array_equal(old.iterate.x, new.iterate.x)
    return unmoved and new.status == Status.RUNNING

"""What still holds of a method's last report once its state has been dropped."""

from dataclasses import replace

import numpy as np

from .._backend import Backend, Floats
from .._kernels.scatter import roughness, scatter
from .._methods.common.protocol import Diagnosis, MethodReport, Status
from .._problem.evaluation import Evaluation, constraints_of
from .archive import Archive

_LINE = 4  # successive points: the fewest that show a departure from a parabola
_SHORT = 1e-6  # over the scales: along such a line, a smooth output is a parabola to the last digits
_STRAIGHT = 1e-3  # the points' distance from their line, over its length, that rounding x can explain
_SURE = 7  # standard deviations inside: Student's t at 99%, for the two degrees of freedom that such a line has
_SAME = 1e-7  # relative difference in f below which the new search has found the old optimum


def checked_for_noise(report: MethodReport, archive: Archive, scales: Floats, backend: Backend) -> MethodReport:
    """If the evaluations show noise that a stale report knows nothing of, no lucky one may pass for feasible."""
    points = [entry.point for entry in archive.entries + archive.arrivals if entry.point.outputs is not None]
    points = [point for point in points if not point.sampled]
    points = [point for point in points if point.row_count == points[-1].row_count]
    if report.noisy or len(points) < _LINE:
        return report
    outputs = backend.host(backend.xp.stack([point.outputs for point in points]))
    with np.errstate(invalid="ignore"):  # a row may be -inf
        sigma = _noise_along_lines(np.array([point.x for point in points]) / scales, outputs)
    if not sigma.any():
        return report
    inside = (constraints_of(outputs + _SURE * sigma) <= 0).all(axis=1)
    sure = [point for point, holds in zip(points, inside, strict=True) if holds and point.fully_checked]
    return replace(report, noisy=True, surely_feasible=_lowest(sure))


def _noise_along_lines(x: Floats, outputs: Floats) -> Floats:
    """Each output's standard deviation, wherever successive points lie on a short line; 0 where it is smooth."""
    variances = []
    for first in range(len(x) - _LINE + 1):
        moves, values = x[first : first + _LINE] - x[first], outputs[first : first + _LINE]
        if 0 < np.abs(moves).max() < _SHORT:
            left, sizes, _ = np.linalg.svd(moves, full_matrices=False)
            if (sizes[1:] < _STRAIGHT * sizes[0]).all():
                spots = left[:, 0]
                rough = (roughness(spots, values, degree=2).sigma > 0) & np.isfinite(values).all(axis=0)
                variances.append(np.where(rough, scatter(spots, values, degree=1).sigma ** 2, 0.0))
    sigma: Floats = np.sqrt(np.max(variances, axis=0)) if variances else np.zeros(outputs.shape[1])
    return sigma


def combined(new: MethodReport, old: MethodReport) -> MethodReport:
    """The report of a warm-started method, given that of the state which was dropped."""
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
    sure = _lowest([point for point in (old.surely_feasible, own) if point is not None])
    return replace(new, noisy=new.noisy or old.noisy, surely_feasible=sure, diagnoses=diagnoses)


def _still_stands(old: MethodReport, new: MethodReport, own: Evaluation | None) -> bool:
    """A success stands until a better point is found; any other report, until the new search has moved or ended."""
    holder = old.surely_feasible
    if old.status in (Status.CONVERGED, Status.NOISE) and holder is not None:
        return own is None or own.f >= holder.f - _SAME * abs(holder.f)
    unmoved = old.iterate is not None and new.iterate is not None and np.array_equal(old.iterate.x, new.iterate.x)
    return unmoved and new.status == Status.RUNNING


def _lowest(points: list[Evaluation]) -> Evaluation | None:
    return min(points, key=lambda point: point.f, default=None)

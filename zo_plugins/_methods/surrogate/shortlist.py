"""What the model makes of the evaluated points: under noise, their own values are partly luck."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import Floats, Indices
from ..._problem.space import Space
from .model import SurrogateModel, first_hyperparameters
from .observations import Observations

SURE = 0.9  # the chance of being feasible from which a point may be the answer

_DOUBT = 0.15  # of the noise variance, that no fit is trusted to remove: the best of many points is a lucky one
_DISTINCT = 0.02  # distance between features


class Estimates(NamedTuple):
    """Distinct observations, the best first: the surely feasible by their value, then the others by their chance."""

    lines: Indices
    values: Floats
    chances: Floats


def judged(model: SurrogateModel, data: Observations, first: int = -1) -> Estimates:
    """An output whose repeats have not differed is taken at its word. Line `first` is put before the others."""
    lines = np.flatnonzero(data.complete)
    features, noisy_rows = model.encoder.features(data.x[lines], data.inactive[lines]), data.noisy[1:]
    values = model.warps[0].inverse(model.value(features)[0]) if data.noisy[0] else data.f[lines]
    chances = (data.largest[lines] <= 0).astype(float)
    if noisy_rows.any():
        excesses = np.where(np.r_[noisy_rows, True][model.columns], model.excesses(features, _DOUBT), -np.inf)
        unmodelled = ~noisy_rows | ~np.isin(np.arange(len(noisy_rows)), model.columns)
        broken = (data.values[lines][:, unmodelled] > 0).any(axis=1)
        chances = np.where(broken, 0.0, np.exp(model.log_feasible(np.maximum(excesses, -40.0))))
    places = np.argsort(data.order())[lines]
    sure = (chances >= SURE) & (data.largest[lines] <= 0)
    order = np.lexsort((places, np.where(sure, values, -chances), ~sure, lines != first))
    close = cdist(features[order], features[order]) < _DISTINCT
    order = order[~np.tril(close, -1).any(axis=1)]
    return Estimates(lines[order], values[order], chances[order])


def estimates(space: Space, data: Observations, first: int) -> Estimates:
    """The same from a new model."""
    start, p = first_hyperparameters(space.dimension), np.zeros(len(data.rows))
    with np.errstate(all="ignore"):
        return judged(SurrogateModel.fit(space, data, p, start, 0, np.random.default_rng(0)), data, first)

"""The binding limits of a search without multipliers: those whose removal would admit a clearly better point."""

import numpy as np

from ..._backend import Floats, Indices
from ..._engine.view import RunView
from ..._methods.common.protocol import Duals
from ..._problem.evaluation import Evaluation
from .landscape import Landscape
from .survey import Survey, of_archive

_WORTH = 0.04  # of the objective's scale: the least gain that counts
_PREDICTED = 0.5  # a predicted gain counts for this much of a seen one
_EXAMINED = 6  # limits for which the model is searched
_FELLOWS = 0.3  # of the largest gain, below which a limit is not listed


def priced_limits(run: RunView, answer: Evaluation) -> Duals | None:
    """Return them by their gain, each with its price. Return None if the archive cannot tell."""
    if (survey := of_archive(run, answer)) is None or not len(survey.rows):
        return None
    landscape, found = Landscape.of(run.space, survey), {}
    data = survey[survey.succeeded]
    f, broken = data.f[:, 0], data.values > 0
    scale = np.quantile(f, 0.75) - f.min()
    alone = broken & ((broken.sum(axis=1) == 1) & (f < f[0]))[:, None]
    for column in np.flatnonzero(alone.any(axis=0)).tolist():
        found[column] = _gain_and_price(f[0] - f[alone[:, column]], data.values[alone[:, column], column])
    if landscape is not None:
        x, values = landscape.search()
        best = min(values[0] if len(values) else np.inf, landscape.value(data.x[:1])[0])
        for column in _suspects(landscape, data).tolist():
            tried, values = landscape.search(column, x[:20])
            needs = landscape.constraint(tried, column)
            if (better := (values < best) & (needs > 0)).any():
                gain, price = _gain_and_price(best - values[better], needs[better])
                found[column] = max(found.get(column, (0.0, 0.0)), (_PREDICTED * gain, price))
    least = max(_WORTH * scale, _FELLOWS * max((gain for gain, _ in found.values()), default=0.0))
    columns = np.array(sorted((j for j in found if found[j][0] > least), key=lambda j: -found[j][0]), np.int64)
    return Duals.unweighted(data.rows[columns], data.values[0, columns], np.array([found[j][1] for j in columns]))


def _gain_and_price(gains: Floats, needs: Floats) -> tuple[float, float]:
    """Return the largest gain, and the gain per unit of the least relaxation that gives half of it."""
    enough = np.flatnonzero(gains >= gains.max() / 2)
    least = enough[np.argmin(needs[enough])]
    return float(gains.max()), float(gains[least] / needs[least])


def _suspects(landscape: Landscape, data: Survey) -> Indices:
    """Return the modelled constraints that are tightest at the answer, for their uncertainty."""
    model = landscape.model
    return model.columns[np.argsort(-model.excesses(model.encoder.features(data.x[:1]))[0])[:_EXAMINED]]

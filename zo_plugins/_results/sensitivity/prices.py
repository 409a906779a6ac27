"""The binding limits of a search without multipliers: those whose removal would admit a clearly better point."""

import numpy as np

from ..._backend import Floats
from ..._engine.view import RunView
from ..._methods.common.protocol import Duals
from ..._problem.evaluation import Evaluation
from .landscape import Landscape
from .survey import of_archive

Gain = tuple[float, float]  # in the objective, without a limit; and per unit of its relaxation

# A limit binds by a seen or by a predicted gain. Each needs a least size, as a share of the objective's scale; and the
# model's best points without the limit must break it by so many standard deviations.
_SEEN, _PREDICTED = (0.08, 2.0), (0.02, 4.0)
_EXAMINED, _BEST = 6, 10  # limits for which the model is searched; and its best points that are judged
_MANY = 0.5  # the power of the number of limits examined by which the gains must grow, since one would pass by luck


def priced_limits(run: RunView, answer: Evaluation) -> Duals | None:
    """Return them by their gain, each with its price. Return None if the archive cannot tell."""
    if (survey := of_archive(run, answer)) is None or not len(survey.rows):
        return None
    landscape, data = Landscape.of(run.space, survey), survey[survey.succeeded]
    f, broken = data.f[:, 0], data.values > 0
    alone = broken & ((broken.sum(axis=1) == 1) & (f < f[0]))[:, None]
    seen = {
        column: _gain_and_price(f[0] - f[alone[:, column]], data.values[alone[:, column], column])
        for column in np.flatnonzero(alone.any(axis=0)).tolist()
    }
    found = seen if landscape is None else _confirmed(landscape, seen, float(np.quantile(f, 0.75) - f.min()))
    columns = np.array(sorted(found, key=lambda j: -found[j][0]), np.int64)
    return Duals.unweighted(data.rows[columns], data.values[0, columns], np.array([found[j][1] for j in columns]))


def _confirmed(landscape: Landscape, seen: dict[int, Gain], scale: float) -> dict[int, Gain]:
    """Return the limits whose gain the model bears out. A better trial alone may be luck of a search that is short."""
    model, answer, found = landscape.model, landscape.data.x[:1], {}
    tightest = model.columns[np.argsort(-model.excesses(model.encoder.features(answer))[0])].tolist()
    examined = sorted(tightest, key=lambda column: -seen.get(column, (0.0,))[0])[:_EXAMINED]
    x, values = landscape.search()
    best, scale = min([*values[:1], *landscape.value(answer)]), scale * len(examined) ** _MANY
    for column in examined:
        tried, values = landscape.search(column, x[: 2 * _BEST])
        if not len(tried):
            continue
        beyond = model.excesses(model.encoder.features(tried[:_BEST]))[:, model.columns == column].mean()
        needs = landscape.constraint(tried, column)
        better = (values < best) & (needs > 0)
        known = better & (needs < np.nanmax(landscape.data.values[:, column]))  # beyond all trials it is not known
        known = known if known.any() else better
        price = _gain_and_price(best - values[known], needs[known])[1] if known.any() else 0.0
        predicted = float(np.max(best - values[better], initial=0.0)), price
        for gain, (size, sure) in ((seen.get(column, (0.0, 0.0)), _SEEN), (predicted, _PREDICTED)):
            if gain[0] > size * scale and beyond > sure:
                found[column] = gain
    return found


def _gain_and_price(gains: Floats, needs: Floats) -> Gain:
    """Return the largest gain, and the gain per unit of the least relaxation that gives half of it."""
    enough = np.flatnonzero(gains >= gains.max() / 2)
    least = enough[np.argmin(needs[enough])]
    return float(gains.max()), float(gains[least] / needs[least])

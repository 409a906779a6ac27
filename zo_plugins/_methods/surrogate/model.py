"""The Gaussian processes of one proposal: one per objective, a few for all constraints, and one for failures."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr

from ..._backend import Floats, Indices, Mask
from ..._kernels.gaussian_process import Kernel, Process, prior_mean, refined
from ..._problem.space import Space
from ..common.features import Encoder
from .observations import Observations
from .warping import ObjectiveWarp, around_limits, constraint_warps, filled

SHARED_KERNELS = 3  # each constraint uses the one that explains it best
MODELLED = 48  # most constraints in the model

_OBJECTIVE, _FAILURES = SHARED_KERNELS, SHARED_KERNELS + 1  # rows of the hyperparameters; other objectives follow
_WIDTHS = (0.1, 0.5, 3.0, 100.0)  # factors on the default warp's width, tried if there are several objectives
_STEPS, _FIRST_STEPS = 6, 15  # L-BFGS steps per fit; later fits continue from the last
_POINTS_PER_SKIP = 25  # for each this many points, a kernel skips one more refit
_DRAWS = 12  # antithetic pairs of samples of the constraints' joint errors
_LEAST_SPREAD = 0.3  # floor on the worst constraint's spread over those samples, in standard deviations
_NOISE_SHARE = 0.25  # fraction of the noise variance that is added to a prediction's variance
_CAUTION = 6  # exponent on the probability of success: where evaluations fail, no data corrects the objective
_MOST_UNKNOWN = 0.2  # fraction of missing values above which a constraint is left out
_LEADERS = 5
_PRUNED_QUANTILE = 0.8  # quantile of the objective that is imputed for a pruned trial without a value


def first_hyperparameters(dimension: int) -> Floats:
    return np.tile(prior_mean(dimension), (_FAILURES + 1, 1))


@dataclass(frozen=True)
class SurrogateModel:
    """The posterior of the objectives, the constraints and failures. Each proposal fits a new one."""

    encoder: Encoder
    hyperparameters: Floats
    warps: list[ObjectiveWarp]
    objectives: list[Process]
    groups: list[Process]  # each models several constraints
    columns: Indices  # the groups' outputs, as positions among the tracked constraints followed by the largest of all
    errors: Floats  # joint samples of those outputs' errors, in standard deviations: one row per sample
    failures: Process | None

    @classmethod
    def fit(
        cls,
        space: Space,
        data: Observations,
        start: Floats,
        turn: int | None,
        rng: np.random.Generator,
        *,
        untracked: bool,
    ) -> "SurrogateModel":
        """Fit, starting from the hyperparameters `start`. `turn` counts the fits, and selects the kernels to refit.

        For None, all are fitted thoroughly.
        """
        done, count = data.complete, 1 if data.objectives is None else data.objectives.shape[1]
        table = np.r_[start, first_hyperparameters(space.dimension)[: _FAILURES + count - len(start)]]
        encoder = Encoder.learn(space, data.x[done], data.inactive[done])
        features = encoder.features(data.x, np.where(done[:, None], data.inactive, encoder.inactive(data.x)))

        def process(row: int, points: Mask, targets: Floats) -> Process:
            kernel, fresh = Kernel(table[row], encoder.variables), (table[row] == prior_mean(space.dimension)).all()
            if turn is None or fresh or (turn + row) % (1 + len(targets) // _POINTS_PER_SKIP) == 0:
                kernel = refined(kernel, features[points], targets, _FIRST_STEPS if fresh or turn is None else _STEPS)
            table[row] = kernel.hyperparameters
            return Process.of(kernel, features[points], targets)

        scored, scales, objectives = ~data.failed, [], []
        for i, column in enumerate([data.f] if data.objectives is None else data.objectives.T):
            f = np.where(np.isnan(column), np.nanquantile(column, _PRUNED_QUANTILE), column)[scored]
            row, warp = _FAILURES + i if i else _OBJECTIVE, ObjectiveWarp.of(f)
            if count > 1:
                warp = _likeliest(warp, Kernel(table[row], encoder.variables), features[scored], f)
            fitted = process(row, scored, warp(f)[:, None])
            scales.append(warp)
            objectives.append(fitted.believing(features[~scored]) if data.failed.any() else fitted)
        values = _with_largest(data, untracked=untracked)
        leaders = np.argsort(np.argsort(data.order())[done])[:_LEADERS]
        working = _modelled(around_limits(values)[0], leaders, len(data.rows))
        warps, log_jacobians = constraint_warps(values[:, working])
        if len(working) > SHARED_KERNELS and (table[:SHARED_KERNELS] == table[0]).all():
            for row in range(SHARED_KERNELS):  # so that the kernels differ
                process(row, done, warps[-1][:, [rng.integers(len(working))]])
        kernels = [Kernel(logs, encoder.variables) for logs in table[: min(len(working), SHARED_KERNELS)]]
        owners, warped = _assigned(kernels, features[done], warps, log_jacobians)
        groups = [process(row, done, warped[:, owners == row]) for row in np.unique(owners).tolist()]
        outcomes = np.where(data.failed, 1.0, -1.0)[:, None]
        failures = process(_FAILURES, np.ones(len(done), bool), outcomes) if data.failed.any() else None
        columns = working[np.argsort(owners, kind="stable")]
        return cls(encoder, table, scales, objectives, groups, columns, _joint_errors(groups, rng), failures)

    def believing(self, x: Floats) -> "SurrogateModel":
        """Condition on these points as if they came out as predicted, so that no worker is sent there again."""
        features = self.encoder.features(x)
        groups = [group.believing(features) for group in self.groups]
        return replace(self, objectives=[each.believing(features) for each in self.objectives], groups=groups)

    def value(self, features: Floats, objective: int = 0) -> tuple[Floats, Floats]:
        """Return the warped objective's mean and standard deviation."""
        means, spreads = _with_spreads(self.objectives[objective], features, 0.0)
        return means[:, 0], spreads[:, 0]

    def values(self, features: Floats) -> tuple[Floats, Floats]:
        """Return the unwarped means and standard deviations, with a column for each objective."""
        means, spreads = [], []
        for i, warp in enumerate(self.warps):
            mean, spread = self.value(features, i)
            means.append(warp.inverse(mean))
            spreads.append(means[-1] - warp.inverse(mean - spread))
        return np.column_stack(means), np.column_stack(spreads)

    def excesses(self, features: Floats, noise_share: float = _NOISE_SHARE, margin: float = 0.0) -> Floats:
        """Return each modelled constraint's mean over its standard deviation. `margin` is in noise deviations."""
        parts = [np.zeros((len(features), 0))]
        for group in self.groups:
            means, spreads = _with_spreads(group, features, noise_share)
            parts.append((means + margin * np.sqrt(group.kernel.noise * group.variances)) / spreads)
        return np.concatenate(parts, axis=1)

    def log_feasible(self, excesses: Floats) -> Floats:
        """Return the log probability of feasibility. Many constraints are correlated, so a product would be too low."""
        if excesses.shape[1] <= SHARED_KERNELS:
            product: Floats = log_ndtr(-excesses).sum(axis=1)
            return product
        worst = (excesses.T.astype(np.float32)[:, None, :] + self.errors.T[:, :, None]).max(axis=0).astype(float)
        joint: Floats = log_ndtr(-worst.mean(axis=0) / np.maximum(worst.std(axis=0), _LEAST_SPREAD))
        return joint

    def log_success(self, features: Floats) -> Floats:
        """Return the log probability that an evaluation succeeds, times `_CAUTION`."""
        if self.failures is None:
            return np.zeros(len(features))
        chance: Floats = log_ndtr(-np.divide(*_with_spreads(self.failures, features, 1.0)))[:, 0]
        return _CAUTION * chance


def _with_spreads(process: Process, features: Floats, noise_share: float) -> tuple[Floats, Floats]:
    means, shares = process.predict(features)
    return means, np.sqrt(np.outer(shares + noise_share * process.kernel.noise, process.variances))


def _likeliest(usual: ObjectiveWarp, kernel: Kernel, features: Floats, f: Floats) -> ObjectiveWarp:
    warps = [usual._replace(width=usual.width * factor) for factor in _WIDTHS]
    losses = Process.of(kernel, features, np.column_stack([warp(f) for warp in warps])).losses
    return warps[int(np.argmin(losses - [warp.log_jacobians(f).sum() for warp in warps]))]


def _modelled(values: Floats, leaders: Indices, tracked: int) -> Indices:
    """Return the columns that vary and are tightest at the best points. Any beyond the `tracked` come first."""
    tightness = values[leaders].max(axis=0) + 0.3 * values.max(axis=0)
    tightness[tracked:] = np.inf
    order = np.argsort(-tightness, kind="stable")
    return np.sort(order[np.ptp(values, axis=0)[order] > 0][:MODELLED])


def _with_largest(data: Observations, *, untracked: bool) -> Floats:
    """Return the complete points' constraint values. If any are not tracked, the largest of all is one more column.

    A constraint that was tracked too late for most of its values to be known is made constant, and so left out.
    """
    values, largest = data.values[data.complete], data.largest[data.complete]
    unknown = np.isnan(values).mean(axis=0) > _MOST_UNKNOWN
    values = np.where(unknown, 0.0, values)
    return filled(np.c_[values, largest] if untracked or unknown.any() else values, largest)


def _assigned(kernels: list[Kernel], features: Floats, warps: Floats, log_jacobians: Floats) -> tuple[Indices, Floats]:
    """Return each constraint's likeliest kernel and warped values. If they are few, each keeps its own kernel."""
    count, rows = warps.shape[0], np.arange(warps.shape[2])
    if not kernels:
        return rows, warps[0]
    targets = np.concatenate(warps, axis=1)
    losses = np.array([Process.of(k, features, targets).losses.reshape(count, -1) - log_jacobians for k in kernels])
    owners = rows if len(rows) <= SHARED_KERNELS else losses.min(axis=1).argmin(axis=0)
    return owners, warps[losses[owners, :, rows].argmin(axis=1), :, rows].T


def _joint_errors(groups: list[Process], rng: np.random.Generator) -> Floats:
    """Sample the constraints' joint errors. Random mixtures of whitened residuals need no covariance matrix."""
    if not groups:
        return np.zeros((0, 0))
    residuals = np.concatenate([group.residuals / np.sqrt(group.variances) for group in groups], axis=1)
    draws = rng.standard_normal((_DRAWS, len(residuals))) @ residuals / len(residuals) ** 0.5
    mirrored: Floats = np.r_[draws, -draws].astype(np.float32)
    return mirrored

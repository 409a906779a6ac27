"""The finite-difference probes of one round: their widths, and their evaluation a block at a time."""

from dataclasses import dataclass, field

import numpy as np

from ...._backend import TINY, Array, Backend, Floats, Indices, Mask, finite_or_zero, like
from ...._problem.evaluation import OBJECTIVE, Evaluation
from ...._problem.space import Space
from ...._storage import disposable
from ...common.protocol import Requests
from .noise import Noise
from .sampling import Sampler
from .working_set import HostPoint

_COORDINATES = 2**17  # coordinates per block, whose points are all in a saved state: 1 MB
_VALUES = 2**22  # constraint values per block, which a vectorized function returns all at once: 32 MB
_SHORTER = 0.15  # shortens each successive substitute, so that no two are the same point
_LEAST_BLOCK = 4  # points for each worker, since all wait for the last

_NARROWEST, _WIDEST = 1e-9, 0.5  # in scaled units
_LAST_DIGITS = 1e-13  # fraction of a variable's magnitude, which in a narrow range may far exceed its scale
_ROOM = 4  # widths per range, so that two probes always fit on one side
_COARSE = 1e-4  # noise relative to a variable's effect, above which a forward difference is off by over 1%
_UNEVEN = 30.0  # the most by which a variable's own curvature narrows or widens its probe


@disposable
@dataclass
class Sweep:
    """Forward or central differences along some of the variables."""

    variables: Indices
    widths: Floats  # for every variable of the problem
    central: bool
    done: int = 0
    blocks: list[Array] = field(default_factory=list)  # of the Jacobian, shaped (variables, outputs)
    curvatures: list[Array] = field(default_factory=list)  # per block: the Lagrangian's second differences, if central
    # A forward difference is the derivative half a probe away. NaN where all of a variable's probes failed.
    offsets: list[Floats] = field(default_factory=list)

    @property
    def measured(self) -> Mask:
        return ~np.isnan(np.concatenate(self.offsets))

    def jacobian(self, backend: Backend) -> Floats:
        """Return the Jacobian on the host, one row per output."""
        jacobian, first = np.empty((self.blocks[0].shape[1], self.done)), 0
        for block in self.blocks:
            jacobian[:, first : first + block.shape[0]] = backend.host(block).T
            first += block.shape[0]
        return jacobian

    def spread(self, values: Floats) -> Floats:
        """Expand `values` to all the problem's variables, with NaN for those that were not measured."""
        spread = np.full(len(self.widths), np.nan)
        spread[self.variables] = np.where(self.measured, values, np.nan)
        return spread

    def probe_block(self, sampler: Sampler, at: HostPoint) -> Requests[None]:
        context, x, sides = sampler.context, at.point.x, 1 + self.central
        size = min(_COORDINATES // len(x), _VALUES // (sampler.working.dense + 1))
        block = self.variables[self.done :][: max(size, _LEAST_BLOCK * context.news.workers) // sides]
        lower, upper = context.space.lower[block], context.space.upper[block]
        down, up, widths = x[block] - lower, upper - x[block], self.widths[block]
        first = np.where(up >= sides * widths, widths, np.where(down >= up, -1.0, 1.0) * widths)
        second = np.where(np.where(first > 0, down, up) >= widths, -first, 2 * first)
        moves = np.r_[first, second][: sides * len(block)]

        def probe(slot: int, k: int) -> Floats:
            """Return attempt `k` at a probe. Substitutes get shorter and alternate sides."""
            i, point = slot % len(block), x.copy()
            move = moves[slot] / (1 + _SHORTER * k)
            turned = k // sides % 2 and abs(move) <= (down[i] if move > 0 else up[i])
            point[block[i]] += -move if turned else move
            return point

        results = yield from sampler.probes(np.array([probe(slot, 0) for slot in range(len(moves))]), probe)
        self._record(block, results, at, sampler)

    def _record(self, block: Indices, results: list[Evaluation | None], at: HostPoint, sampler: Sampler) -> None:
        backend, x, count = sampler.context.backend, at.point.x, len(block)
        centre, variables = backend.asarray(at.outputs), np.resize(block, len(results))
        moves = np.array([0.0 if r is None else r.x[i] - x[i] for r, i in zip(results, variables, strict=True)])
        changes = finite_or_zero(backend.xp.stack([centre if r is None else r.outputs for r in results]) - centre)
        jacobian = changes * like(np.where(moves != 0, 1 / moves, 0.0)[:, None], changes)
        a, b = moves[:count], moves[-count:]
        both = (a != 0) & (b != 0) & (a != b)
        if self.central:  # the parabola through both, or the line through the one that has a value
            shares = like(np.where(both, a / (a - b), a == 0)[:, None], jacobian)
            difference = jacobian[count:, :] - jacobian[:count, :]
            curvatures = difference @ like(sampler.working.weights, jacobian)
            self.curvatures.append(curvatures * like(np.where(both, 2 / (b - a), np.nan), curvatures))
            jacobian = jacobian[:count, :] + shares * difference
        self.blocks.append(jacobian)
        self.offsets.append(np.where(both, 0.0, np.where(a != 0, a, np.where(b != 0, b, np.nan)) / 2))
        self.done += count


def probe_widths(
    noise: Noise, x: Floats, scales: Floats, diagonal: Floats | None, space: Space, *, central: bool
) -> tuple[Floats, bool]:
    """Return widths that balance truncation and noise for the noisiest output, and whether to difference centrally."""
    sizes, uneven = noise.norms / len(scales) ** 0.5, np.ones(len(scales))
    if diagonal is not None:
        curvatures = diagonal * scales**2
        sizes[OBJECTIVE] += np.median(curvatures)  # its gradient may vanish at an optimum
        uneven = np.clip(np.sqrt(np.median(curvatures) / curvatures), 1 / _UNEVEN, _UNEVEN)
    error = float((noise.sigma / (sizes + noise.sigma + TINY)).max())
    central = central or error > _COARSE
    widths = scales * np.clip(2 * error ** (1 / 3 if central else 1 / 2) * uneven, _NARROWEST, _WIDEST)
    return np.clip(widths, _LAST_DIGITS * space.size(x), (space.upper - space.lower) / _ROOM), central

"""What repeated evaluations have shown: whether the values are smooth, and how noisy the rows are."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from ..._backend import Backend, Floats, Indices, finite_or_zero, no_rows, pick
from ..._kernels.pareto import most_balanced
from ..._problem.evaluation import Evaluation
from ..._problem.repeats import movable
from ..._storage import disposable
from .snapshot import FrontSnapshot

REPEAT = 1e-10  # over the scales: a repeat that is moved so far also shows whether the objectives have slopes

_NOISE = 1e-5  # of an output's size: repeats differ by more only under noise
_ROWS = 256  # whose noise is kept one by one
_TWIN = 100 * REPEAT
_FIRST_IN_TUNING, _EVERY, _MOST = 20, 30, 6  # evaluations before the first and between two; and repeats under noise
_SURE = 0.95


@disposable
@dataclass
class Repeats:
    """The rows that were tightest at the first repeat are kept apart. Every other is as noisy as the noisiest."""

    count: int = 0
    due: int | None = None  # the number of evaluations at which the next is
    noisy: bool = False
    flat: list[int] | None = None  # the objectives that have shown no slope, once any could
    rows: Indices = field(default_factory=no_rows)
    squares: Floats = field(default_factory=lambda: np.zeros(1))  # of the differences: for those rows, then the rest

    @property
    def rough(self) -> bool:
        return self.noisy or bool(self.flat)

    def next(self, scene: FrontSnapshot, seen: int, rng: np.random.Generator, *, tuning: bool) -> Floats | None:
        """The point to repeat, if one is due after `seen` evaluations: nothing else tells noise from roughness."""
        if self.due is None:
            self.due = _FIRST_IN_TUNING if tuning else 0
        if seen < self.due or self.count >= (_MOST if self.noisy else 1 + self.rough) or not scene.whole:
            return None
        self.due = seen + _EVERY
        point = next((each for each in reversed(scene.leaders) if each.outputs is not None), scene.whole[-1])
        free = movable(point, scene.space)
        if scene.context.restarts and not free.any():  # an exact repeat is left to the checks
            return None
        return scene.space.around(point.x, REPEAT * scene.context.problem.first_scales * free, rng)

    def take(self, point: Evaluation, scene: FrontSnapshot) -> None:
        """Compare a new result with the last one at the same place, if there is any."""
        if point.failed or point.outputs is None:
            return
        gaps = np.abs((scene.whole_x - point.x) / scene.context.problem.first_scales).max(axis=1)
        twins = [i for i in np.flatnonzero(gaps < _TWIN).tolist() if scene.whole[i].source_id < point.source_id]
        if twins:
            old, others = scene.whole[twins[-1]], [*scene.whole[:4], point]
            self._compare(old, point, float(gaps[twins[-1]]), others, scene)

    def _compare(
        self, old: Evaluation, new: Evaluation, moved: float, others: list[Evaluation], scene: FrontSnapshot
    ) -> None:
        """`moved` is over the scales. The `others` show the sizes of the outputs."""
        backend, known = scene.context.backend, scene.context.known_rows
        xp, changes = backend.xp, np.abs(new.objective_values - old.objective_values)
        self.noisy |= bool((changes > _NOISE * np.abs([point.objective_values for point in others]).max(axis=0)).any())
        if moved > REPEAT / 100:
            self.flat = [i for i in np.flatnonzero(changes == 0).tolist() if self.flat is None or i in self.flat]
        self.count += 1
        if not old.row_count:
            return
        sizes = xp.max(xp.stack([xp.abs(finite_or_zero(point.constraints)) for point in others]), axis=0)
        differences = xp.abs(finite_or_zero(new.constraints - old.constraints))
        if len(known):  # they have no noise, though all these points may lie on their limits
            sizes = sizes + backend.asarray(np.where(np.isin(np.arange(old.row_count), known), np.inf, 0.0))
        differences = xp.where(differences > _NOISE * sizes, differences, xp.zeros_like(sizes))
        if not len(self.rows):
            self.rows = backend.top(old.constraints, _ROWS)[0]
        found = np.r_[backend.host(pick(differences, self.rows)), backend.maximum(differences)]
        self.squares, self.noisy = self.squares + found**2, self.noisy or bool(found.any())

    def surest(self, scene: FrontSnapshot) -> Evaluation | None:
        """Under noise, the most balanced point that is surely feasible: one of the front, if there is any."""
        others = [point for point in scene.whole if point.feasible and point.fully_checked]
        for points in filter(None, (scene.front, others) if self.noisy else ()):
            for i in most_balanced(np.array([point.objective_values for point in points]), scene.values):
                if self._is_surely_feasible(points[int(i)], scene.context.backend):
                    return points[int(i)].summary()
        return None

    def _is_surely_feasible(self, point: Evaluation, backend: Backend) -> bool:
        if not self.squares.any():
            return True
        if point.outputs is None:
            return False
        margins = np.sqrt(self.squares / (2 * self.count)) * max(stdtrit(self.count, _SURE), 3.0)
        rows, values = backend.top(point.constraints, 2 * _ROWS)
        own = dict(zip(self.rows.tolist(), margins.tolist(), strict=False))
        return all(value + own.get(row, margins[-1]) <= 0 for row, value in zip(rows.tolist(), values, strict=True))

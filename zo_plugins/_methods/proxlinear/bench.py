"""What the parts of one iteration share: the ways to ask for points, and the measures by which they are judged."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._backend import Array, Floats, Indices, finite_or_zero, like, pick
from ..._problem.evaluation import LARGEST_VALUE, Evaluation
from ..protocol import Batch, Context, Requests, T
from .model import Model
from .state import Descent

INSIDE = 1e-10  # steps aim this far inside, in scaled distance, so that points are feasible at zero tolerance
JITTER = 1e-11  # tells repeats of a point apart, for caches and for the user
ROUNDING = 10 * float(np.finfo(float).eps)

_REPEATS = (1, 4, 16)  # evaluations of each candidate under random noise, by level
_OUTLIER = 12.0  # sigmas from the median at which a repeat is clipped, so that one wild value cannot sway the mean
_TRUST = 2.0  # standard errors by which a noisy point must be inside to count as feasible
_AIM_BEYOND = 2.0  # standard errors more, so that most candidates pass that test on all their active rows
_STAIR_AIM = 2.5  # sigmas: most of one unit of rounding, which is 3.5
_STAIR_TRUST = 0.1  # any margin keeps a rounded value a whole unit inside, and nothing here is luck

Merit = tuple[bool, float]  # whether a row without a slope is violated, then f + beta * violation


class Bench:
    def __init__(self, state: Descent, context: Context) -> None:
        self.state, self.context = state, context
        self.space, self.backend, self.xp = context.space, context.backend, context.backend.xp
        self.spent = 0
        self._streams = 0

    @property
    def scale(self) -> Floats:
        return self.space.scales_at(self.state.centre.x, self.state.typical)

    @property
    def model(self) -> Model:
        return present(self.state.model)

    @property
    def rows(self) -> Indices | None:
        return self.state.working.rows if self.state.working else None

    @property
    def repeats(self) -> int:
        noise = self.state.noise
        return _REPEATS[min(self.state.level, len(_REPEATS) - 1)] if noise and noise.random else 1

    def stream(self) -> Callable[..., np.random.Generator]:
        """A family of random streams. Variants draw from one by (slot, k), so the order of the asks cannot matter."""
        self._streams += 1
        family = self._streams
        return lambda *key: self.context.rng(family, *key)

    def length(self, move: Floats) -> float:
        return float(np.abs(move / self.scale).max())

    def slope(self) -> float:
        """The objective's rise across the variables' scales, leaving out those held by a bound: the unit of f."""
        rises = self.model.gradient * self.scale
        held = self.space.held(self.state.centre.x, rises)
        return float(np.linalg.norm(rises[~held]) or np.linalg.norm(rises) or 1.0)

    def ask(
        self, points: Floats, variant: Callable[[int, int], Floats], *, patience: int = 3, candidate: bool = False,
        ahead: Callable[[], Floats] | None = None,
    ) -> Requests[list[list[Evaluation]]]:  # fmt: skip
        answer = yield Batch(points, variant, patience, candidate, self.rows, None, ahead)
        self.spent += len(points)
        if candidate:
            self.state.crowded = answer.spare >= max(2, self.space.dimension // 2)
        return answer.by_slot

    def measure(self, points: Floats, *, patience: int = 4) -> Requests[list[Evaluation | None]]:
        """Evaluate these very points; a variant is the same point but for a jitter."""
        stream, spread = self.stream(), JITTER * self.scale * self.space.continuous

        def variant(slot: int, k: int) -> Floats:
            return self.space.around(points[slot], spread, stream(slot, k))

        results = yield from self.ask(points, variant, patience=patience)
        return [slot[0] if slot else None for slot in results]

    def repeated(self, at: Evaluation, *, afresh: bool = False) -> Requests[Evaluation]:
        """The mean of as many evaluations as the level asks for. `afresh` leaves out `at`, a lucky pick."""
        count = self.repeats - (not afresh)
        if count == 0:
            return at
        rng, spread = self.stream()(), JITTER * self.scale * self.space.continuous
        found = yield from self.measure(np.array([self.space.around(at.x, spread, rng) for _ in range(count)]))
        samples = [sample for sample in found if sample is not None] + ([] if afresh else [at])
        if not samples:
            return at
        stack = self.xp.stack([sample.outputs for sample in samples])
        xp, reach = self.xp, _OUTLIER * present(self.state.noise).sigma
        median = xp.sort(stack, axis=0)[len(samples) // 2, :]
        stack = xp.minimum(xp.maximum(stack, median - reach), median + reach)
        mean = xp.mean(stack, axis=0)
        if len(samples) > 1:
            self._pool_noise(xp.sum(finite_or_zero(stack - mean) ** 2, axis=0), len(samples) - 1)
        f, worst = float(self.backend.host(mean[0])), self.backend.maximum(mean[1:])
        return replace(
            min(samples, key=lambda sample: sample.max_constraint),
            outputs=mean,
            f=f,
            max_constraint=worst,
            repeats=len(samples),
        )

    def _pool_noise(self, squares: Array, freedom: int) -> None:
        noise = present(self.state.noise)
        kept = min(noise.freedom, 30.0)  # forgets, since noise may vary from place to place
        sigma = self.xp.sqrt((kept * noise.sigma**2 + squares) / (kept + freedom))
        sigma = self.xp.where(noise.sigma > 0, sigma, noise.sigma)
        objective = float(self.backend.host(sigma[0]))
        self.state.noise = replace(noise, sigma=sigma, objective=objective, freedom=kept + freedom)

    def _doubt(self, repeats: int, beyond: float) -> Array:
        """For each row, how far inside a value must be."""
        noise = present(self.state.noise)
        if not noise.random:
            return noise.sigma[1:] * (_STAIR_AIM if beyond else _STAIR_TRUST)
        # The second factor stands in for Student's t: sigma is itself an estimate.
        return noise.sigma[1:] * ((_TRUST * (1 + 2 / noise.freedom) + beyond) / repeats**0.5)

    def aimed(self, at: Evaluation, model: Model) -> Array:
        """The rows' values plus their margins."""
        values = self.xp.maximum(at.outputs[1:], like(-LARGEST_VALUE, at.outputs)) + INSIDE * model.norms
        return values + self._doubt(self.repeats, _AIM_BEYOND) if self.state.noise else values

    def violation(self, at: Evaluation) -> tuple[bool, float]:
        """Whether a row without a slope is violated, and the largest scaled violation of the others."""
        if at.outputs.shape[0] == 1:
            return False, 0.0
        xp, model = self.xp, self.model
        scaled = self.aimed(at, model) * model.weights
        worst_flat, worst = self.backend.host(xp.stack([xp.max(model.unweighted(at)), xp.max(scaled)]))
        return bool(worst_flat > 0), max(float(worst), 0.0)

    def merit(self, at: Evaluation) -> Merit:
        blocked, violation = self.violation(at)
        return blocked, at.f + self.state.penalty * violation

    def blur(self) -> float:
        """The standard deviation of the Lagrangian's value in one evaluation."""
        state, noise = self.state, self.state.noise
        if noise is None:
            size = self.space.size(state.centre.x)
            terms = np.abs(self.model.gradient) @ size if state.model else 0.0
            return ROUNDING * (abs(state.centre.f) + float(terms))
        rows = self.backend.host(pick(noise.sigma, state.duals.rows + 1)) * state.duals.multipliers
        return float(np.hypot(noise.objective, np.linalg.norm(rows))) + ROUNDING * abs(state.centre.f)

    def offer(self, at: Evaluation) -> None:
        """Under noise, keep `at` if it is the best point that is feasible beyond doubt."""
        noise, state = self.state.noise, self.state
        if noise is None:
            return

        def sure(point: Evaluation, strictness: float) -> bool:
            doubt = strictness * self._doubt(point.repeats, 0)
            return point.outputs.shape == noise.sigma.shape and self.backend.maximum(point.outputs[1:] + doubt) <= 0

        def pessimistic(point: Evaluation) -> float:
            return float(point.f + noise.random * _TRUST * noise.objective / point.repeats**0.5)

        # The best one is also the nearest to failing the test, so runners-up are kept for when sigma grows.
        held = [point for point in state.vouched if point is not at and sure(point, 0.8)]
        if (not held or pessimistic(at) < pessimistic(held[-1])) and sure(at, 1.0):
            held = [*held[:1], *held[1:][-1:], at]
        state.vouched = held


def present(value: T | None) -> T:
    """`value`, which an earlier stage of the iteration has set."""
    if value is None:
        raise RuntimeError("The solver's state is inconsistent.")
    return value

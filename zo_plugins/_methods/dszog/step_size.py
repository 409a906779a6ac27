"""Our additions to the paper's iteration: a default eta_w that adapts, and a test for a standstill."""

from dataclasses import dataclass, field

import numpy as np

from ..._backend import Floats
from ..._storage import disposable

WINDOW = 20  # steps over which a trend stands out from the noise of G

_FIRST_MOVE = 0.05  # over the variables' scale: short enough for any curvature that the scale allows
_LONGEST_MOVE = 0.2  # lest one wild G throw w across the box
_ADAPTATION = 0.15  # how fast eta_w follows the agreement of G with the last move
_DECAY = 0.02  # agreement below which it shrinks, so that pure noise lets it fall
_WINDOWS_PER_RUN = 8  # a window grows to this share of the steps so far, as the gains get smaller
_CEILING_GROWTH, _CEILING_SHRINK = 1.1, 0.6  # after a window in which B fell, or did not: chance alone lowers it


@disposable
@dataclass
class PlateauWindow:
    """The mean of B over the last window of steps, and the sum for the next."""

    last_mean: float = np.inf
    total: float = 0.0
    count: float = 0.0

    def add(self, value: float) -> None:
        self.total += value
        self.count += 1

    def close(self) -> None:
        self.last_mean, self.total, self.count = self.total / self.count, 0.0, 0.0


@disposable
@dataclass
class StepSize:
    """eta_w as it stands."""

    eta: float = 0.0  # 0 before the first step
    ceiling: float = np.inf
    window: PlateauWindow = field(default_factory=PlateauWindow)

    def fix(self, eta: float) -> None:
        self.eta = eta

    def adapt(self, agreement: float, length: float, scale: float) -> None:
        """Grow while G agrees with the last move, and shrink when that overshot. `length` is the direction's."""
        eta = (self.eta or _FIRST_MOVE * scale / length) * np.exp(_ADAPTATION * (agreement - _DECAY))
        self.eta = float(min(eta, self.ceiling, _LONGEST_MOVE * scale / length))

    def anneal(self, penalized_value: float, steps: int) -> None:
        """Lower the ceiling while B has stopped falling: at a bound, or with samples, G never vanishes."""
        window = self.window
        window.add(penalized_value)
        if window.count >= max(WINDOW, steps / _WINDOWS_PER_RUN):
            fell = window.total / window.count < window.last_mean
            self.ceiling = self.ceiling * _CEILING_GROWTH if fell else _CEILING_SHRINK * min(self.ceiling, self.eta)
            window.close()

    def halve(self) -> None:
        self.eta /= 2


@disposable
@dataclass
class Monitor:
    """What the stopping test and the reported stationarity look back on."""

    milestone: Floats | None = None  # w at the start of the window
    mean_gradient: Floats | None = None  # a running mean of G

    def average(self, gradient: Floats, steps: int) -> Floats:
        mean = gradient if self.mean_gradient is None else self.mean_gradient
        self.mean_gradient = mean + (gradient - mean) / min(steps, WINDOW)
        return self.mean_gradient

    def distance_from_milestone(self, w: Floats) -> float:
        return np.inf if self.milestone is None else float(np.abs(w - self.milestone).max())

    def set_milestone(self, w: Floats) -> None:
        self.milestone = w

"""The estimate of the Lagrangian's Hessian: a diagonal, corrected by L-BFGS."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...._backend import TINY, Floats, Indices
from ...._storage import disposable

_PAIRS = 20  # each adds 2 d numbers to every saved state
_SEPARABLE = 0.98  # fraction of moved variables whose derivative must grow along the step, as in a convex sum
_DAMPING = 0.1  # fraction of the estimated curvature along a step that Powell damping keeps
_FLATTEST = 1e-6  # fraction of its old curvature that a variable keeps, so the Hessian stays positive definite


class Hessian(NamedTuple):
    """The matrix `diag(diagonal) + added.T @ added - removed.T @ removed`."""

    diagonal: Floats
    added: Floats
    removed: Floats

    @classmethod
    def of(cls, diagonal: Floats) -> "Hessian":
        return cls(diagonal, *np.zeros((2, 0, len(diagonal))))

    def times(self, s: Floats) -> Floats:
        product: Floats = self.diagonal * s + (self.added @ s) @ self.added - (self.removed @ s) @ self.removed
        return product

    def among(self, variables: Indices) -> "Hessian":
        return Hessian(*(part[..., variables] for part in self))

    def scaled(self, factor: float) -> "Hessian":
        return Hessian(self.diagonal * factor, self.added * factor**0.5, self.removed * factor**0.5)

    def updated(self, s: Floats, y: Floats) -> "Hessian":
        """Return the BFGS update, damped if the curvature is negative or nearly zero."""
        product = self.times(s)
        expected, found = s @ product, s @ y
        if found <= _FLATTEST * expected:
            y = product + (y - product) * (1 - _DAMPING) * expected / (expected - found)
        added, removed = y / np.sqrt(s @ y), product / np.sqrt(expected)
        return Hessian(self.diagonal, np.vstack([self.added, added]), np.vstack([self.removed, removed]))


@disposable
@dataclass(frozen=True)
class GradientPoint:
    """The Lagrangian's gradient at a point, with NaN for the variables that were not measured."""

    x: Floats
    offsets: Floats  # from `x` to where each difference is exact for a parabola
    gradient: Floats


@disposable
@dataclass
class Curvature:
    """The Lagrangian's curvature, as estimated from the steps and the central differences."""

    diagonal: Floats  # in use
    steady: Floats  # the diagonal's shape if variables are coupled: measured, or else from the scales
    steps: list[Floats] = field(default_factory=list)
    changes: list[Floats] = field(default_factory=list)  # of the Lagrangian's gradient over each step
    coupled: bool = False
    measured: bool = False

    def hessian(self) -> Hessian:
        hessian = Hessian.of(self.diagonal)
        for s, y in zip(self.steps, self.changes, strict=True):
            hessian = hessian.updated(s, y)
        return hessian

    def learn(self, old: GradientPoint, new: GradientPoint, errors: Floats) -> None:
        """Update from the secant pair between two gradients. `errors` are those of their difference."""
        s, y = new.x - old.x, new.gradient - old.gradient
        moved = (s != 0) & ~np.isnan(y)
        s = np.where(moved, s + new.offsets - old.offsets, s)
        y = np.where(np.isnan(y), self.diagonal * s, y)
        if not (np.maximum(np.abs(y), self.diagonal * np.abs(s)) > errors)[moved].any():
            return
        self.coupled = bool((np.sign(s) * y > -errors)[moved].mean() < _SEPARABLE)
        if self.coupled:
            self.diagonal = self.steady * np.sqrt((y**2 / self.steady)[moved].sum() / (s**2 @ self.steady))
        else:
            self.diagonal = self._revised(np.where(moved, y / s, np.nan), errors / (np.abs(s) + TINY))
        kept = _PAIRS if self.coupled else 1  # older pairs would only blur an exact diagonal
        self.steps, self.changes = [*self.steps, s][-kept:], [*self.changes, y][-kept:]

    def measure(self, second: Floats, errors: Floats) -> None:
        """Set the diagonal from second differences with the given errors."""
        self.diagonal = self.steady = self._revised(second, errors)
        self.measured = True

    def _revised(self, found: Floats, errors: Floats) -> Floats:
        """Return the new diagonal. A curvature below its error only caps the old value, and NaN keeps it."""
        old = self.diagonal
        new = np.where(np.abs(found) > errors, np.abs(found), np.minimum(old, errors))
        return np.where(np.isnan(found), old, np.maximum(new, _FLATTEST * old))

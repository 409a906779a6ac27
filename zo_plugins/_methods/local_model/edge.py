"""The edge of a region where evaluations fail or are pruned, learned by a support vector machine."""

from typing import NamedTuple

import numpy as np

from ..._backend import Floats, Mask
from ..._kernels.gaussian_process import Kernel, Process
from ..._kernels.qp import Program, solve_qp

_LENGTH, _TREND = 1.0, 10.0  # the kernel's, as in `processes`
_SOFTNESS, _MOST_WEIGHT = 1e-3, 1e3  # the margin is soft, since some evaluations fail by chance
_RIDGE, _SIGNIFICANT = 0.03, 1.5  # the second in standard errors of a correlation
_INSIDE = 0.7  # successes score -1 at most and failures 1 at least, so a step goes only a little beyond the successes


class Edge(NamedTuple):
    """A function that is negative where evaluations are likely to succeed: `offset + weights @ covariances`."""

    process: Process
    weights: Floats
    offset: float

    @classmethod
    def between(cls, z: Floats, failed: Mask) -> "Edge | None":
        """Solve the dual problem (Rasmussen and Williams, section 6.4.1). Return None if failures look like chance."""
        usual = float(np.quantile(np.linalg.norm(z, axis=1), 0.7))
        kernel = Kernel(np.log([_LENGTH * usual, _TREND, _SOFTNESS]), np.zeros(z.shape[1], np.int64), curved=True)
        signs, count, known = np.where(failed, 1.0, -1.0), len(z), kernel.scaled(z)
        covariances = kernel.parts(known, known)[0]
        if not _are_predictable(covariances, signs):
            return None
        hessian = np.outer(signs, signs) * covariances + _SOFTNESS * np.eye(count)
        box = np.zeros(count), np.full(count, _MOST_WEIGHT)
        found = solve_qp(Program(hessian, -np.ones(count), np.zeros((0, count)), np.zeros(0), box))
        return cls(Process.of(kernel, z, z[:, :0], covariances), signs * (0.0 if found is None else found[0]), _INSIDE)


def _are_predictable(covariances: Floats, signs: Floats) -> bool:
    """Whether each sign can be told from the others (Rasmussen and Williams, equation 5.12)."""
    inverse = np.linalg.inv(covariances + _RIDGE * np.eye(len(signs)))
    predicted = np.clip(signs - inverse @ signs / np.diag(inverse), -1.0, 1.0)
    return bool(np.corrcoef(predicted, signs)[0, 1] > _SIGNIFICANT / len(signs) ** 0.5)

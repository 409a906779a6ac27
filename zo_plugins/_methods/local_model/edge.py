"""The edge of a region where evaluations fail or are pruned, learned by a support vector machine."""

from typing import NamedTuple

import numpy as np

from ..._backend import Floats, Mask
from ..._kernels.gaussian_process import Kernel, Process
from ..._kernels.qp import Program, solve_qp

_LENGTH, _TREND = 1.0, 10.0  # the kernel's, as in `processes`
_SOFTNESS = 1e-3  # the margin is soft, since some evaluations fail by chance
_MOST_WEIGHT = 1e3
_INSIDE = 0.7  # successes score -1 at most and failures 1 at least, so a step goes only a little beyond the successes


class Edge(NamedTuple):
    """A function that is negative where evaluations are likely to succeed: `offset + weights @ covariances`."""

    process: Process
    weights: Floats
    offset: float

    @classmethod
    def between(cls, z: Floats, failed: Mask) -> "Edge":
        """Solve the dual problem (Rasmussen and Williams, section 6.4.1), for points `z` around the origin."""
        usual = float(np.quantile(np.linalg.norm(z, axis=1), 0.7))
        kernel = Kernel(np.log([_LENGTH * usual, _TREND, _SOFTNESS]), np.zeros(z.shape[1], np.int64), curved=True)
        signs, count, known = np.where(failed, 1.0, -1.0), len(z), kernel.scaled(z)
        covariances = kernel.parts(known, known)[0]
        hessian = np.outer(signs, signs) * covariances + _SOFTNESS * np.eye(count)
        box = np.zeros(count), np.full(count, _MOST_WEIGHT)
        found = solve_qp(Program(hessian, -np.ones(count), np.zeros((0, count)), np.zeros(0), box))
        return cls(Process.of(kernel, z, z[:, :0], covariances), signs * (0.0 if found is None else found[0]), _INSIDE)

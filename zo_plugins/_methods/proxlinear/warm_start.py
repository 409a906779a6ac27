"""What a search has learned that still holds, roughly, when a limit or a bound has moved."""

from dataclasses import dataclass

import numpy as np

from ..._backend import Floats
from ..._storage import disposable


@disposable
@dataclass(frozen=True, eq=False)
class WarmStart:
    """The function around the end of a search. A cold start knows only the scales."""

    scales: Floats
    hessian: Floats | None = None

    def rescaled(self, ratio: Floats) -> "WarmStart":
        """Return it in coordinates whose lengths are `ratio` times these."""
        return WarmStart(self.scales * ratio, None if self.hessian is None else self.hessian / np.outer(ratio, ratio))

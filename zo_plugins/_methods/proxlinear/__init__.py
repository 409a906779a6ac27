"""The local searches: trust-region SQP on an exact penalty. docs/algorithm.md explains them.

Begin reading at `search`. In scaled units, a length is divided by the variables' scales, and a constraint by the norm
of its gradient. A probe is a finite-difference point. A round measures the Jacobian once, then takes several steps.
"""

from .discrete.neighbourhood_sample import other_categories
from .limited_memory.search import LimitedMemorySQP
from .sampling import JITTER
from .search import DenseSQP
from .trust_region import FIRST_RADIUS

__all__ = ["FIRST_RADIUS", "JITTER", "DenseSQP", "LimitedMemorySQP", "other_categories"]

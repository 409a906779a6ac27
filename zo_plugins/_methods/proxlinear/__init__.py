"""One local search: trust-region SQP on the l-infinity exact penalty. docs/algorithm.md explains it.

`search` is the top. Lengths are measured over the variables' scales, and a row's values over its slope.
"""

from ..common.working_set import WorkingSet
from .discrete.neighbourhood_sample import other_categories
from .limited_memory import LimitedMemory
from .reporting import report_of
from .sampling import JITTER
from .screening import first_screen
from .search import LocalSearch, first_probes
from .state import LocalState
from .trust_region import FIRST_RADIUS
from .warm_start import WarmStart

__all__ = [
    "FIRST_RADIUS",
    "JITTER",
    "LimitedMemory",
    "LocalSearch",
    "LocalState",
    "WarmStart",
    "WorkingSet",
    "first_probes",
    "first_screen",
    "other_categories",
    "report_of",
]

"""One local search: trust-region SQP on the l-infinity exact penalty. docs/algorithm.md explains it.

`search` is the top. Lengths are measured over the variables' scales, and a row's values over its slope.
"""

from .limited_memory import LimitedMemory
from .reporting import report_of
from .sampling import JITTER
from .screening import first_screen
from .search import LocalSearch, first_probes
from .shape import Shape
from .state import LocalState
from .survey import other_categories
from .trust_region import FIRST_RADIUS
from .working_set import WorkingSet

__all__ = [
    "FIRST_RADIUS",
    "JITTER",
    "LimitedMemory",
    "LocalSearch",
    "LocalState",
    "Shape",
    "WorkingSet",
    "first_probes",
    "first_screen",
    "other_categories",
    "report_of",
]

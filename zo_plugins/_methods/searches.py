"""The table of searches. A row makes its search a `method=`, and lets the default method use it where it suits."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple, TypeVar

from .._problem.space import Space
from .common.search import LocalSearch, Search
from .dszog.method import DSZOG
from .local_model import RegressionSearch
from .proxlinear import DenseSQP, LimitedMemorySQP
from .surrogate import SurrogateSearch, surrogate_refusal

T = TypeVar("T")


class Row(NamedTuple):
    """One search, and the problems that it takes."""

    search: type[Search | LocalSearch | DSZOG]
    most_variables: float  # when the user asks for it
    most_by_default: float  # variables, up to which method "auto" uses it
    rounds: int = 500  # its default budget, in units of d + 1 evaluations
    other_refusal: Callable[[Space], str | None] = lambda _: None
    shown_as: str | None = None  # for a search that the user cannot ask for: the name that a result gives
    local: bool = False  # whether "auto" keeps this `Search` for when probes fail, or no global one takes the space

    def refusal(self, space: Space) -> str | None:
        """Return why the search cannot take this space, or None if it can."""
        if space.dimension > self.most_variables:
            return f"takes at most {self.most_variables:,} variables, and this problem has {space.dimension:,}"
        return self.other_refusal(space)


def _unless_continuous(space: Space) -> str | None:
    return None if space.continuous.any() and not space.has_discrete else "takes only continuous variables"


# Checkpoints store these names. Of the local searches and the paper's, "auto" takes the first that suits.
SEARCHES = {
    "proxlinear": Row(DenseSQP, 5000, 1000),  # it factors d x d matrices, which take 200 MB each at the limit
    "limited-memory proxlinear": Row(LimitedMemorySQP, inf, inf, 500, _unless_continuous, shown_as="proxlinear"),
    "regression": Row(RegressionSearch, 400, 400, 25, surrogate_refusal, local=True),  # it fits 400 points at most
    "surrogate": Row(SurrogateSearch, 50, 50, 25, surrogate_refusal),  # more variables leave too few points for a fit
    "dszog": Row(DSZOG, inf, 0),
    "adszog": Row(DSZOG, inf, inf),
}


def suited(kind: type[T], space: Space) -> dict[str, type[T]]:
    """Return the searches of that kind that the default method uses on this space, by name."""
    rows = {name: row for name, row in SEARCHES.items() if space.dimension <= row.most_by_default}
    return {name: row.search for name, row in rows.items() if issubclass(row.search, kind) and not row.refusal(space)}


def search_class(name: str, kind: type[T]) -> type[T]:
    if not issubclass(found := SEARCHES[name].search, kind):
        raise TypeError(f"The search {name!r} is no {kind.__name__}.")
    return found

"""The methods, which decide what is evaluated next, and the choice between them."""

from collections.abc import Mapping
from typing import Any

from .._problem.problem import Problem
from .._storage import NewerData
from .common.protocol import Method
from .common.search import LocalSearch, Search
from .dszog.method import DSZOG
from .dszog.options import probes_per_step, read_options
from .front import FrontSearch
from .portfolio.alone import Alone
from .portfolio.method import Portfolio
from .searches import SEARCHES, suited

_FRONT = " front"  # ends the stored name of a method for several objectives
_MOST_FRONT_VARIABLES = 1000
_MOST_DENSE_TERMS = 10**6  # of a finite sum: only the paper's methods can sample the terms

# The default budgets only end a run that would not end by itself.
_FRONT_ROUNDS = 200  # of d + 1 evaluations
_DEFAULT_STEPS = 2000  # of a paper method


def check_method(method: str, options: Mapping[str, Any] | None) -> tuple[str, dict[str, float]]:
    name = method.lower() if isinstance(method, str) else method
    if name not in (names := ["auto", *(name for name, row in SEARCHES.items() if not row.shown_as)]):
        raise ValueError(f"Unknown method {method!r}: choose one of {', '.join(map(repr, names))}.")
    checked = read_options({} if options is None else options)
    if checked and name != "auto" and not is_paper_method(name):
        raise ValueError(f"Method {name!r} has no options; {sorted(checked)} belong to 'dszog' and 'adszog'.")
    return name, checked


def check_front_method(name: str, options: dict[str, float]) -> None:
    if options or name not in FrontSearch.names:
        subject = "Options select the paper's methods, which take" if name == "auto" else f"Method {name!r} takes"
        raise ValueError(f"{subject} one objective only. For several, use the default method without options.")


def choose_method(name: str, options: dict[str, float], problem: Problem) -> str:
    """Return the stored name of the method that the user's `name` stands for."""
    space = problem.space
    if problem.multiobjective and space.dimension > _MOST_FRONT_VARIABLES:
        raise ValueError(
            f"With several objectives there can be at most {_MOST_FRONT_VARIABLES:,} variables, "
            f"and this problem has {space.dimension:,}."
        )
    if name != "auto" and (reason := SEARCHES[name].refusal(space)):
        raise ValueError(f"Method {name!r} {reason}. Use the default method, 'auto'.")
    if problem.multiobjective:
        check_front_method(name, options)
        return name + _FRONT
    if name != "auto":
        return name
    sampled = options or (problem.data_size or 0) > _MOST_DENSE_TERMS
    return next(iter(({} if sampled else suited(LocalSearch, space)) | suited(DSZOG, space)))


def public_name(name: str) -> str:
    """Return what a result calls the method."""
    return (name in SEARCHES and SEARCHES[name].shown_as) or name.removesuffix(_FRONT)


def may_go_on_as(stored: str, chosen: str) -> bool:
    """Whether a run that "auto" began with one method may be resumed, now that it would choose the other."""
    return (stored, chosen) == ("adszog", "limited-memory proxlinear")


def new_method(name: str, options: dict[str, float]) -> Method:
    if name.endswith(_FRONT) and public_name(name) in FrontSearch.names:
        return FrontSearch(public_name(name))
    if name not in SEARCHES:
        raise NewerData(f"it was run by the method {name!r}, which this release lacks")
    if is_paper_method(name):
        return DSZOG(accelerated=name == "adszog", options=dict(options), given=list(options))
    return Alone(name) if issubclass(SEARCHES[name].search, Search) else Portfolio(name)


def is_paper_method(name: str) -> bool:
    """Whether it is DSZOG or ADSZOG, whose iterate may lie outside the feasible set and far from the answer."""
    return name in SEARCHES and SEARCHES[name].search is DSZOG


def points_per_step(name: str, options: dict[str, float], dimension: int) -> int:
    """Return how many evaluations the method needs before it can leave a point that fails."""
    return int(options.get("q", probes_per_step(dimension))) + 1 if is_paper_method(name) else 1


def default_budget(name: str, options: dict[str, float], dimension: int) -> int:
    if is_paper_method(name):
        return _DEFAULT_STEPS * points_per_step(name, options, dimension)
    row = SEARCHES.get(public_name(name), SEARCHES["proxlinear"])
    return (min(row.rounds, _FRONT_ROUNDS) if name.endswith(_FRONT) else row.rounds) * (dimension + 1)

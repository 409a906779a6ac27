"""Which points are wanted: the methods, and the choice between them."""

from collections.abc import Mapping
from typing import Any

from .._problem.problem import Problem
from .._storage import NewerData
from .common.protocol import Method
from .dszog.method import DSZOG
from .dszog.options import probes_per_step, read_options
from .front import FrontSearch
from .portfolio.method import Portfolio
from .proxlinear import LimitedMemory
from .surrogate import Surrogate, refusal

_PAPER_METHODS = ("dszog", "adszog")
_NAMES = ("auto", "proxlinear", "surrogate", *_PAPER_METHODS)
_LIMITED_MEMORY = "limited-memory proxlinear"  # stored, but not a user's choice
_FRONTS = {f"{name} front": name for name in _NAMES if name not in _PAPER_METHODS}  # likewise

_MOST_DENSE_VARIABLES = 1000  # the dense local search keeps and factors d x d matrices
_MOST_DENSE_ON_REQUEST = 5000  # each of which then takes 200 MB
_MOST_DENSE_TERMS = 10**6  # it evaluates all of a finite sum at every point

# The default budgets only end a run that would not end by itself.
_DEFAULT_ROUNDS = 500  # of d + 1 evaluations
_SURROGATE_ROUNDS = 25  # for a search that has no end
_FRONT_ROUNDS = 200
_DEFAULT_STEPS = 2000  # of a paper method


def check_method(method: str, options: Mapping[str, Any] | None) -> tuple[str, dict[str, float]]:
    name = method.lower() if isinstance(method, str) else method
    if name not in _NAMES:
        raise ValueError(f"Unknown method {method!r}: choose one of {', '.join(map(repr, _NAMES))}.")
    checked = read_options({} if options is None else options)
    if checked and name in ("proxlinear", "surrogate"):
        raise ValueError(f"Method {name!r} has no options; {sorted(checked)} belong to 'dszog' and 'adszog'.")
    return name, checked


def check_front_method(name: str, options: dict[str, float]) -> None:
    if name in _PAPER_METHODS or options:
        subject = (
            f"Method {name!r} takes" if name in _PAPER_METHODS else "Options select the paper's methods, which take"
        )
        raise ValueError(f"{subject} one objective only. For several, use the default method without options.")


def choose_method(name: str, options: dict[str, float], problem: Problem) -> str:
    """The method that `name` stands for."""
    if name == "surrogate" and (reason := refusal(problem.space)):
        raise ValueError(f"Method 'surrogate' {reason}. Use the default method, 'auto'.")
    if problem.multiobjective:
        check_front_method(name, options)
        if problem.space.dimension > _MOST_DENSE_VARIABLES:
            raise ValueError(
                f"With several objectives there can be at most {_MOST_DENSE_VARIABLES:,} variables, "
                f"and this problem has {problem.space.dimension:,}."
            )
        return f"{name} front"
    if name == "proxlinear" and problem.space.dimension > _MOST_DENSE_ON_REQUEST:
        raise ValueError(
            f"Method 'proxlinear' keeps d x d matrices, so it takes at most {_MOST_DENSE_ON_REQUEST:,} variables, "
            f"and this problem has {problem.space.dimension:,}. Use the default method, 'auto'."
        )
    if name != "auto":
        return name
    space = problem.space
    if options or (problem.data_size or 0) > _MOST_DENSE_TERMS:
        return "adszog"
    if space.dimension <= _MOST_DENSE_VARIABLES:
        return "proxlinear"
    return _LIMITED_MEMORY if space.continuous.any() and not space.has_discrete else "adszog"


def public_name(name: str) -> str:
    """What a result calls the method."""
    return "proxlinear" if name == _LIMITED_MEMORY else _FRONTS.get(name, name)


def may_go_on_as(stored: str, chosen: str) -> bool:
    """Whether a run that "auto" began with one method may be resumed, now that it would choose the other."""
    return (stored, chosen) == ("adszog", _LIMITED_MEMORY)


def new_method(name: str, options: dict[str, float]) -> Method:
    if name == "proxlinear":
        return Portfolio()
    if name == _LIMITED_MEMORY:
        return LimitedMemory()
    if name == "surrogate":
        return Surrogate()
    if name in _FRONTS:
        return FrontSearch(_FRONTS[name])
    if name in _PAPER_METHODS:
        return DSZOG(accelerated=name == "adszog", options=dict(options), given=list(options))
    raise NewerData(f"it was run by the method {name!r}, which this release lacks")


def is_paper_method(name: str) -> bool:
    """Such a method squares its penalty, so its iterate may lie outside the feasible set, and far from the answer."""
    return name in _PAPER_METHODS


def default_budget(name: str, options: dict[str, float], dimension: int) -> int:
    if name in _PAPER_METHODS:
        return _DEFAULT_STEPS * (int(options.get("q", probes_per_step(dimension))) + 1)
    rounds = _FRONT_ROUNDS if name in _FRONTS else _DEFAULT_ROUNDS
    return (_SURROGATE_ROUNDS if public_name(name) == "surrogate" else rounds) * (dimension + 1)

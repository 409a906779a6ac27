"""`minimize` as a custom method of `scipy.optimize.minimize`, accepting calls written for SciPy's own methods."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeWarning

from ._minimize import minimize, notify
from ._problem.scipy_forms import listed, with_arguments
from ._session import PAPER_OPTIONS, AbsoluteTolerance, Result, Status

_KEYWORDS = frozenset(minimize.__kwdefaults__ or ()) - {"options"}
_ALWAYS_MET = ("catol", "feasibility_tol", "scale")  # our answers are strictly feasible, and variables are scaled


def scipy_method(
    fun: Callable[..., Any], x0: Any, args: tuple[Any, ...] = (), *,
    jac: Any = None, hess: Any = None, hessp: Any = None, callback: Callable[..., Any] | None = None, **options: Any,
) -> Result:  # fmt: skip
    """Run our `minimize` through SciPy, as in `scipy.optimize.minimize(fun, x0, method=scipy_method)`.

    SciPy's `options` may hold the keywords of our `minimize`, the options of the paper's methods, and those of SLSQP,
    COBYLA and COBYQA. An option that has no meaning here draws SciPy's `OptimizeWarning`.
    """
    if any(callable(derivative) for derivative in (jac, hess, hessp)):
        warnings.warn("scipy_method does not use jac, hess or hessp.", RuntimeWarning, stacklevel=3)
    options = {name: value for name, value in options.items() if value is not None and name not in _ALWAYS_MET}
    most_iterations, target = options.pop("maxiter", np.inf), options.pop("f_target", -np.inf)
    display = [options.pop("disp", False) and options.get("iprint", 1), options.pop("verbose", False)]
    options.pop("iprint", None)
    keywords = _keywords(options, np.size(x0))
    if most_iterations < 1:
        keywords["max_evals"] = 1
    paper = {name: options.pop(name) for name in PAPER_OPTIONS if name in options}
    if options:
        warnings.warn(f"Unknown solver options: {', '.join(options)}", OptimizeWarning, stacklevel=3)

    def watch(intermediate_result: Result) -> None:
        if callback is not None:
            notify(callback, intermediate_result)
        stop = intermediate_result.nit >= most_iterations or _has_reached(intermediate_result, target)
        if stop and not intermediate_result.success:
            raise StopIteration

    watched = callback is not None or most_iterations < np.inf or target > -np.inf
    objective = partial(with_arguments, fun, args) if args else fun
    result = minimize(objective, x0, options=paper, callback=watch if watched else None, **keywords)
    if not result.success and _has_reached(result, target):
        result.update(success=True, status=Status.STOPPED, message="A feasible point has reached `f_target`.")
    elif result.status == Status.STOPPED and result.nit >= most_iterations:
        result.update(status=Status.BUDGET, message="The limit `maxiter` was reached before the search converged.")
    result.update(njev=0)
    if any(display):
        print(result)
    return result


def _has_reached(result: Result, target: float) -> bool:
    return bool(result.feasible and result.fun <= target)


def _keywords(options: dict[str, Any], dimension: int) -> dict[str, Any]:
    """Remove from `options` those that map to keywords of `minimize`, and return these keywords."""
    tol = options.pop("tol", 0.0)
    tol = AbsoluteTolerance(options.pop("ftol")) if "ftol" in options else tol
    if (limit := options.pop("maxfev", np.inf)) < np.inf:
        options["max_evals"] = max(int(limit), 1)
    if callable(options.get("workers")) or options.get("workers") == -1:  # SLSQP's map for finite differences
        warnings.warn("workers must be a number here, or pass executor; it is ignored.", OptimizeWarning, stacklevel=4)
        del options["workers"]
    keywords = {name: options.pop(name) for name in _KEYWORDS & options.keys()}
    keywords["constraints"] = [_with_listed_arguments(item) for item in listed(keywords.get("constraints"))]
    if (bounds := keywords.get("bounds")) is not None and not isinstance(bounds, Bounds):
        pairs = list(bounds)
        keywords["bounds"] = (pairs * dimension if len(pairs) == 1 else pairs) or None
    return keywords | ({"tol": tol} if tol > 0 else {})


def _with_listed_arguments(item: Any) -> Any:
    """Wrap a constraint dict's bare `args` value in a tuple, since COBYQA accepts that form too."""
    if isinstance(item, Mapping) and not isinstance(item.get("args", ()), tuple | list | np.ndarray):
        return {**item, "args": (item["args"],)}
    return item

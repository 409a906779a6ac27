"""The options of DSZOG and ADSZOG: validation, and defaults derived from the first round of probes."""

import difflib
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

_COUNTS = ("q", "data_batch", "constraint_batch", "dual_batch")
_SHARES = ("a", "b")
_OF_THE_PENALTY = ("beta", "lam")  # these put a price on a violation, so they make the constraints soft
PAPER_OPTIONS = ("beta", "lam", "mu", "eta_w", "eta_p", *_SHARES, *_COUNTS)

_SETTLING_DISTANCE = 0.01  # the default beta converges about this far outside the boundary, in scaled units
_PROBE_LENGTH = 1e-6  # in scaled units: the smoothing bias is then as small as rounding error allows
_MOST_PROBES = 32  # keeps a step at O(d) time and memory
_MIXING = 0.5  # a and b: halfway between DSZOG, at 1, and no change at all
# Large enough that a call's overhead is small beside its arithmetic. M2 is smaller, since each probe pays for it.
_BATCHES = {"data_batch": 256, "constraint_batch": 128, "dual_batch": 256}


def read_options(options: Mapping[str, Any]) -> dict[str, float]:
    if not isinstance(options, Mapping):
        raise TypeError(f"options must be a mapping, not {type(options).__name__}.")
    for name, value in options.items():
        if name not in PAPER_OPTIONS:
            (nearest,) = difflib.get_close_matches(str(name).lower(), PAPER_OPTIONS, 1, 0.0)
            raise ValueError(
                f"Unknown option {name!r}. Did you mean {nearest!r}? The options are {', '.join(PAPER_OPTIONS)}."
            )
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise ValueError(f"Option {name!r} must be a positive, finite number, not {value!r}.")
        if name in _COUNTS and float(value) % 1:
            raise ValueError(f"Option {name!r} must be a whole number, not {value!r}.")
        if name in _SHARES and float(value) > 1:
            raise ValueError(f"Option {name!r} must lie in (0, 1], not {value!r}.")
    return {name: int(float(value)) if name in _COUNTS else float(value) for name, value in options.items()}


def asks_for_paper(given: Iterable[str]) -> bool:
    """Whether these options select the paper's iteration, on unscaled and unshifted constraints."""
    return any(name in _OF_THE_PENALTY for name in given)


def probes_per_step(dimension: int) -> int:
    """Return the default q. At d + 1, G's noise is as large as the gradient; for large d, more steps pay better."""
    return min(dimension + 1, _MOST_PROBES)


def sampling_defaults(dimension: int, scale: float) -> dict[str, float]:
    """Return the defaults that the first round of probes needs."""
    return {"mu": _PROBE_LENGTH * scale, "a": _MIXING, "b": _MIXING, "q": probes_per_step(dimension), **_BATCHES}


def penalty_defaults(given: Mapping[str, float], f_change: float, c_change: float) -> dict[str, float]:
    """Return beta and lam, given the change in f and in a typical constraint per scaled unit of distance.

    A single active constraint has the multiplier f_change / c_change = 2 beta c (Proposition 1), which fixes beta for a
    chosen violation c. lam then matches beta c^2, so that p* = Proj(beta phi / lam) is neither uniform nor a vertex.
    """
    beta = given.get("beta", f_change / (2 * _SETTLING_DISTANCE * c_change**2))
    return {"beta": beta, "lam": (f_change / c_change) ** 2 / beta}


def dual_step_default(lam: float, m: int, share: float, *, accelerated: bool) -> float:
    """Return eta_p: Lemma 6's 1 / (2 L) with L = lam, times the fraction of the constraints that H samples.

    ADSZOG divides by sqrt(|z_p|), which is sqrt(lam) / m^(1/4) at a uniform p and grows as the sample gets sparser.
    """
    return share**0.5 / (2 * lam**0.5 * max(m, 1) ** 0.25) if accelerated else share / (2 * lam)

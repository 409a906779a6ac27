"""The options of DSZOG and ADSZOG: checks, and defaults that follow from the first round of probes."""

import difflib
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

_COUNTS = ("q", "data_batch", "constraint_batch", "dual_batch")
_SHARES = ("a", "b")
_OF_THE_PENALTY = ("beta", "lam")  # these put a price on a violation, so they make the constraints soft
PAPER_OPTIONS = ("beta", "lam", "mu", "eta_w", "eta_p", *_SHARES, *_COUNTS)

_SETTLING_DISTANCE = 0.01  # the default beta settles about this far outside, over the variables' scale
_PROBE_LENGTH = 1e-6  # over that scale: the bias of smoothing is then as small as the rounding error allows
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
    """Whether these options call for the paper's iteration on c as it is."""
    return any(name in _OF_THE_PENALTY for name in given)


def probes_per_step(dimension: int) -> int:
    """With d + 1, G's noise is as large as the gradient. Many variables do better with more steps instead."""
    return min(dimension + 1, _MOST_PROBES)


def sampling_defaults(dimension: int, scale: float) -> dict[str, float]:
    """The defaults that the first round needs."""
    return {"mu": _PROBE_LENGTH * scale, "a": _MIXING, "b": _MIXING, "q": probes_per_step(dimension), **_BATCHES}


def penalty_defaults(given: Mapping[str, float], f_rise: float, c_rise: float) -> dict[str, float]:
    """beta and lam, from how much f and a typical constraint change across the variables' scale.

    One active row has the multiplier f_rise / c_rise = 2 beta c (Proposition 1), which fixes beta for a chosen
    violation c. lam then matches beta c^2, so that p* = Proj(beta phi / lam) is neither uniform nor a vertex.
    """
    beta = given.get("beta", f_rise / (2 * _SETTLING_DISTANCE * c_rise**2))
    return {"beta": beta, "lam": (f_rise / c_rise) ** 2 / beta}


def dual_step_default(lam: float, m: int, share: float, *, accelerated: bool) -> float:
    """Lemma 6's 1 / (2 L) with L = lam, times the share of the rows that H samples.

    ADSZOG divides by sqrt(|z_p|): that is sqrt(lam) / m^(1/4) at a uniform p, and grows as the sample's spikes do.
    """
    return share**0.5 / (2 * lam**0.5 * max(m, 1) ** 0.25) if accelerated else share / (2 * lam)

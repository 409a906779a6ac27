"""What all the plots share."""

from typing import Any

from matplotlib.ticker import MaxNLocator

MOST_ROWS = 25
MOST_LABELS = 6
_LONGEST_NAME = 48
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name may hold $ or _


def checked(result: Any) -> Any:
    if not isinstance(result, dict):
        raise TypeError(f"A plot needs a result, not {type(result).__name__}. For a study, use study_result(study).")
    return result


def count_evaluations(axes: Any, last: float) -> None:
    axes.set(xlabel="evaluations", xlim=(0, max(last, 1)))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=(1, 2, 5, 10)))


def with_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 18]}...{name[-15:]}"


def say(axes: Any, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center")
    axes.set_yticks([])

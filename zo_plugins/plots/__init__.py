"""Plots of a result from any front end. They need the `plot` extra, and each returns its Matplotlib figure."""

from .._backend import install_hint

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(f"zo_plugins.plots needs Matplotlib: {install_hint('plot')}.") from error

from ._front import plot_front
from ._limits import plot_limits, plot_slack
from ._progress import plot_progress, plot_weights
from ._sensitivity import plot_importances, plot_what_if

__all__ = [
    "plot_front",
    "plot_importances",
    "plot_limits",
    "plot_progress",
    "plot_slack",
    "plot_weights",
    "plot_what_if",
]

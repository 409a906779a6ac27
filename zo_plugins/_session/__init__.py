"""The one interface to the engine. `minimize`, `Solver` and the adapters import nothing that lies behind it."""

from .._engine.dispatch import CHECK, Ticket
from .._engine.engine import TOLD_PENDING
from .._engine.runner import Stopped
from .._engine.saved_run import AbsoluteTolerance, ProgressRecord, SavedRun, Settings
from .._engine.stopping import Budget
from .._engine.trial_result import PRUNED, TrialInfo, TrialResult
from .._methods import check_front_method
from .._methods.common.protocol import Status
from .._methods.dszog.options import PAPER_OPTIONS
from .._results.evaluations import MOST_COLUMNS, VERDICT, Line, columns_of
from .._results.front_views import without_repeats
from .._results.message import STATUS_TEXTS
from .._results.result import Result, with_log
from .feasibility import UNCHECKED, FeasibilityChecker, label
from .session import Session

__all__ = [
    "CHECK",
    "MOST_COLUMNS",
    "PAPER_OPTIONS",
    "PRUNED",
    "STATUS_TEXTS",
    "TOLD_PENDING",
    "UNCHECKED",
    "VERDICT",
    "AbsoluteTolerance",
    "Budget",
    "FeasibilityChecker",
    "Line",
    "ProgressRecord",
    "Result",
    "SavedRun",
    "Session",
    "Settings",
    "Status",
    "Stopped",
    "Ticket",
    "TrialInfo",
    "TrialResult",
    "check_front_method",
    "columns_of",
    "label",
    "with_log",
    "without_repeats",
]

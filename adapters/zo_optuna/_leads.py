"""The points of an earlier study that a new one tries first."""

import importlib
from typing import Any

import optuna

from zo_plugins._session import Result

_LEADS = 5


def leads_of(earlier: Any) -> list[dict[str, Any]]:
    """Return the parameters of its answer, and of the best few points that lie well apart."""
    if earlier is None:
        return []
    if isinstance(earlier, optuna.Study):
        earlier = importlib.import_module("zo_optuna").study_result(earlier)
    if not isinstance(earlier, Result):
        raise TypeError(f"learn_from needs a study or a result, not {type(earlier).__name__}.")
    if not (isinstance(earlier.get("params"), dict) and earlier.params):
        raise ValueError("learn_from has no point to offer: it needs named variables, and a trial that still counts.")
    return [dict(each["params"]) for each in earlier._leads(_LEADS)]

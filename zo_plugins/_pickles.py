"""Aliases for old module paths, so that pickles from earlier releases still load.

An instance of a private class in such a pickle loads as a `SimpleNamespace`, for its owner's `__setstate__` to read.
"""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from ._problem.constraints import equality
from ._problem.functions import FiniteSum, IndexedConstraints
from ._scipy_method import scipy_method
from ._session import Result, Status

_MOVED: dict[str, dict[str, Any]] = {
    "_engine": {"Settings": SimpleNamespace},
    "_exchange": {"Status": Status},
    "_functions": {"FiniteSum": FiniteSum, "IndexedConstraints": IndexedConstraints},
    "_inspector": {"Inspector": SimpleNamespace},
    "_layout": {"equality": equality},
    "_methods.protocol": {"Status": Status},
    "_minimize": {"scipy_method": scipy_method},
    "_result": {"Result": Result},
    "_round": {"Ticket": SimpleNamespace},
    "_space": {"Space": SimpleNamespace},
}


def install_moved_names() -> None:
    for module, names in _MOVED.items():
        path = f"{__package__}.{module}"
        vars(sys.modules.setdefault(path, ModuleType(path))).update(names)

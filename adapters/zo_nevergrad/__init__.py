"""The Nevergrad front end. Importing it registers `ZOMinimax`, `DSZOG` and `ADSZOG`."""

from importlib.util import find_spec

from zo_plugins._backend import install_hint

if find_spec("nevergrad") is None:
    raise ImportError(f"zo_nevergrad needs Nevergrad: {install_hint('nevergrad')}.")

from ._optimizer import ZOMinimaxOptimizer

__all__ = ["ADSZOG", "DSZOG", "ZOMinimax", "ZOMinimaxOptimizer"]

ZOMinimax = ZOMinimaxOptimizer().set_name("ZOMinimax", register=True)
DSZOG = ZOMinimaxOptimizer(method="dszog").set_name("DSZOG", register=True)
ADSZOG = ZOMinimaxOptimizer(method="adszog").set_name("ADSZOG", register=True)

# Re-exported, not defined here: a class from a hub module cannot be unpickled in another process.
from zo_plugins import ZOMinimaxSampler, set_constraints, study_result

__all__ = ["ZOMinimaxSampler", "set_constraints", "study_result"]

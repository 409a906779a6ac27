# Re-exported, not defined here: a class from a hub module cannot be unpickled in another process.
from zo_plugins import ZOMinimaxPruner, ZOMinimaxSampler, certify, mean_at_most, set_constraints, study_result

__all__ = ["ZOMinimaxPruner", "ZOMinimaxSampler", "certify", "mean_at_most", "set_constraints", "study_result"]

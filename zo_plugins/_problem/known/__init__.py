"""Known constraints: cheap functions of the variables, which hold at every point that is evaluated."""

from .region import Region, Unsatisfiable
from .rules import MOST_VARIABLES, Rule, Rules, read_rules

__all__ = ["MOST_VARIABLES", "Region", "Rule", "Rules", "Unsatisfiable", "read_rules"]

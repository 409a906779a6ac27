"""Known constraints: cheap functions of the variables, which hold at every point that is evaluated."""

from .region import Region, Unsatisfiable
from .rules import Rule, Rules, kept_rule, read_rules

__all__ = ["Region", "Rule", "Rules", "Unsatisfiable", "kept_rule", "read_rules"]

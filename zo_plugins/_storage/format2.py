"""Migration from format 2 to 3: requests gain a scenario and a replication, and a run gains epochs and a log.

Format 2 had no log. Opening such a run builds one from the evaluations that the archive still holds.
"""

import math
from typing import Any

from .rewriting import EMPTY_DICT, Builders, Node, record, rewrite


def to_format3(data: Any) -> Any:
    return rewrite(data, {}, _BUILDERS)


def _without(node: Node, name: str) -> Node:
    """Return a copy without the field `name`. Raise KeyError if it is missing, since the data is then damaged."""
    rest = dict(node)
    del rest[name]
    return rest


def _evaluation(node: Node) -> Node:
    """Drop truncated outputs: format 2 stored a long vector with -inf in place of most values."""
    truncated = node["outputs"] is not None and node["outputs"]["@"] == "truncated vector"
    return node | {"simulations": None, "estimates": None} | ({"outputs": None} if truncated else {})


def _first_number(archive: Node, otherwise: int) -> int:
    """Return the lowest `source_id` in the archive. Format 2 dropped all evaluations from before a function change."""
    points = [entry["point"] for entry in archive["entries"] + archive["arrivals"]]
    points += [point for point in (archive["first"], archive["best"], archive["best_unchecked"]) if point]
    return int(min((point["source_id"] for point in points + archive["front"]["points"]), default=otherwise))


def _archive(node: Node) -> Node:
    counts = node["counts"]
    return node | {
        "counts": _without(counts, "changes") | {"set_aside": 0, "nsim": 0, "nsim_renewed_at": 0},
        "epochs": [_first_number(node, counts["nfev"])] * counts["changes"],
        "passes": EMPTY_DICT,
        "checked": None,
        "shown": record("front", points=[], slimmed=0, tidy=0),
    }


def _study_state(node: Node) -> Node:
    """Migrate a study's state, dating each constraint from the first trial since the last function change."""
    families, run = _with_known_marked(node["families"], node["known"]), node["run"]
    first = node["frontier"]
    if run is not None:
        first = _first_number(run["archive"], min(node["recent"] or [first]))
        known, layout = {family["name"] for family in families if family["known"]}, run["layout"]
        layout = layout and layout | {"families": [f | {"known": f["name"] in known} for f in layout["families"]]}
        archive = run["archive"] | {"epochs": [first] * len(run["archive"]["epochs"])}
        run = run | {"archive": archive, "layout": layout}
    return _without(node, "trials_without_constraints") | {
        "run": run,
        "first_seen": record("dict", items=[[family["name"], first] for family in families if not family["known"]]),
        "families": families,
        "only_listed": False,
        "marked": 0,
        "scenarios": [],
        "scenarios_at": 0,
    }


def _with_known_marked(families: list[Node], count: int) -> list[Node]:
    """Mark the families of the last `count` constraints as known, since a trial stored those after its others."""
    marked: list[Node] = []
    for family in reversed(families):
        marked.insert(0, family | {"known": count > 0})
        count -= math.prod(family["shape"])
    return marked


_BUILDERS: Builders = {
    "ticket": lambda node: node | {"scenario": None, "replication": None},
    "constraint family": lambda node: node | {"known": False},
    "truncated vector": lambda node: _without(node, "fill"),
    "evaluation": _evaluation,
    "commit": lambda node: node | {"private": False},
    "outline": lambda node: node | {"failed": []},
    "archive": _archive,
    "problem": lambda node: node | {"scenarios": []},
    # No method has a revision of format 2 any more, so their state is dropped.
    "saved search": lambda node: node | {"state": None},
    "run": lambda node: (
        _without(node, "report_is_stale")
        | {"log": None, "members": [], "plan": None, "recent_keys": [node["recent_keys"]]}
    ),
    "study state": _study_state,
    "entry": lambda node: node | {"forecast": None, "forecast_largest": record("float", value="inf")},
    "trial info": lambda node: node | {"forecast": None},
}

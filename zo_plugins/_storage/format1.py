"""Format 1 to format 2. Format 1 had one tier: every record was stored under its class's name."""

from collections.abc import Callable
from typing import Any

Node = dict[str, Any]

_RUNNING, _BUDGET = -1, 1  # format 1 said BUDGET of a search that was still running

# For each old tag: the new one, and the fields that were renamed.
_RENAMED: dict[str, tuple[str, dict[str, str]]] = {
    "Space": ("space", {}),
    "Settings": ("settings", {}),
    "Block": ("constraint family", {}),
    "Layout": ("constraint layout", {"blocks": "families"}),
    "Duals": ("duals", {}),
    "Digest": ("truncated vector", {}),
    "Ticket": ("ticket", {"variant": "substitute"}),
    "Observation": ("trial info", {"tag": "source_id", "indexed_worst": "indexed_max"}),
    "Evaluation": (
        "evaluation",
        {"y": "outputs", "worst": "max_constraint", "checked": "fully_checked", "tag": "source_id"},
    ),
    "Outcome": ("report", {"trusted": "surely_feasible", "notes": "diagnoses"}),
    "Parameters": ("parameters", {}),
    "Claim": ("claim", {}),
    "Commit": ("commit", {}),
    "SearchState": (
        "study state",
        {
            "blocks": "families",
            "engine": "run",
            "holes": "unfinished",
            "bare": "trials_without_constraints",
            "untold": "since_snapshot",
        },
    ),
}
_DIAGNOSES = {
    "gated": "flat violation",
    "kinked": "kink",
    "walled": "hidden constraint",
    "opposed": "implicit equality",
    "rough": "rough",
}


def to_format2(data: Any) -> Any:
    """Rewrites from the leaves up, so a record's parts are in format 2 by the time that it is rewritten."""
    if isinstance(data, list):
        return [to_format2(item) for item in data]
    if not isinstance(data, dict):
        return data
    old_tag: str = data["@"]
    tag, names = _RENAMED.get(old_tag, (old_tag, {}))
    node: Node = {names.get(name) or name: to_format2(value) for name, value in data.items()} | {"@": tag}
    return _REBUILT[old_tag](node) if old_tag in _REBUILT else node


def _record(tag: str, **fields: Any) -> Node:
    return {"@": tag, **fields}


def _status(old: int) -> int:
    return _RUNNING if old == _BUDGET else old


def _report(node: Node) -> Node:
    diagnoses = [_DIAGNOSES[note] for note in node["diagnoses"]]
    return node | {"status": _status(node["status"]), "diagnoses": diagnoses, "options": _record("dict", items=[])}


def _run(old: Node) -> Node:
    journal = old["journal"]
    return _record(
        "run",
        problem=_record("problem", **{name: old[name] for name in ("space", "start", "indexed", "data_size")}),
        settings=old["settings"],
        restarts=old["restarts"],
        search=_record("saved search", method=old["method_name"], revision=0, state=None),
        layout=old["layout"],
        archive=_archive(old),
        outline=None,
        report=_last_report(journal["method"]),
        pending=old["pending"],
        recent_keys=old["old"],
    )


def _archive(old: Node) -> Node:
    ledger, journal = old["ledger"], old["journal"]
    counts = {name: ledger[name] for name in ("nfev", "nfail", "ncev")}
    history = {"best": ledger["trace"], "iterates": ledger["path"], "weights": ledger["weights"]}
    entries, arrivals = _entries(old)
    return _record(
        "archive",
        counts=_record("counts", nit=journal["iteration"], **counts, failures_in_a_row=ledger["failing"]),
        history=_record("history", **history, interval=ledger["weights_every"]),
        best=ledger["best"],
        best_unchecked=ledger["guess"],
        best_unsolicited=old["record"],
        first=ledger["first"],
        sample=ledger["sample"],
        entries=entries,
        arrivals=arrivals,
    )


def _entries(old: Node) -> tuple[list[Node], list[Node]]:
    """Format 1 had no archive. Its evaluations lie in a cache, in the present iteration, and in two lists of strays."""
    journal, tally = old["journal"], old["tally"]
    cached = {point["source_id"]: (key, point) for key, point in old["cache"]["items"]}

    def entry(point: Node, purpose: str) -> Node:
        key, whole = cached.pop(point["source_id"], (None, point))
        return _record("entry", point=whole, purpose=purpose, key=key)

    slots = [slot for reply in journal["log"] if isinstance(reply, dict) for slot in reply["results"]]
    slots += [[point for _, point in slot["items"]] for slot in tally["results"]] if tally else []
    told = [entry(point, "unsolicited") for point in journal["news"]["strays"]] if journal["news"] else []
    arrivals = [entry(point, "unsolicited") for point in old["strays"]]
    known = {each["point"]["source_id"] for each in told + arrivals}
    asked = {point["source_id"]: point for slot in slots for point in slot if point["source_id"] not in known}
    arrivals += [entry(point, "probe") for point in asked.values()]
    return [entry(point, "probe") for _, point in list(cached.values())] + told, arrivals


def _last_report(method: Node) -> Node:
    """Where the method stood when its last iteration began."""
    if method["@"] == "Paper":
        return dict(method["report"], options=method["options"])
    if method["best"] is not None:
        return dict(method["best"])
    local = method["local"]
    no_values = _record("array", kind="f", shape=[0], data="")
    no_duals = _record("duals", rows=no_values | {"kind": "i"}, p=no_values, multipliers=no_values, values=no_values)
    return _record(
        "report",
        status=_RUNNING,
        iterate=local and local["centre"],
        duals=no_duals,
        kkt=None,
        noisy=method["noisy"],
        surely_feasible=local["vouched"][-1] if local and local["vouched"] else None,
        diagnoses=[],
        options=_record("dict", items=[]),
    )


_REBUILT: dict[str, Callable[[Node], Node]] = {
    "Outcome": _report,
    "Commit": lambda node: node | {"revision": 0},
    "EngineState": _run,
}

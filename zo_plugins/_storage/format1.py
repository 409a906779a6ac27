"""Migration of durable records from format 1 to 2. Format 1 had one tier, and tagged records by class name."""

import math
from typing import Any

from .rewriting import EMPTY_DICT, Builders, Node, Renamings, record, rewrite

_REVISION = 1  # of format 1's methods. No method has it any more, so their state is dropped.
_BUDGET, _RUNNING = 1, -1  # format 1 used BUDGET for a search that was still running
_LONGEST_WHOLE = 12_000  # constraints: the longest vector that a study stored in full

_RENAMINGS: Renamings = {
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
_VECTOR = record("variables", shapes=EMPTY_DICT, choices=EMPTY_DICT, whole=[])
_NO_VALUES = record("array", kind="f", shape=[0], data="")
_NO_REPORT = record(
    "report",
    status=_RUNNING,
    iterate=None,
    duals=record("duals", rows=_NO_VALUES | {"kind": "i"}, p=_NO_VALUES, multipliers=_NO_VALUES, values=_NO_VALUES),
    kkt=None,
    noisy=False,
    surely_feasible=None,
    diagnoses=[],
    options=EMPTY_DICT,
    culprits=[],
    search=None,
)


def to_format2(data: Any) -> Any:
    return rewrite(data, _RENAMINGS, _BUILDERS)


def _report(node: Node) -> Node:
    diagnoses = [_DIAGNOSES[note] for note in node["diagnoses"]]
    status = _RUNNING if node["status"] == _BUDGET else node["status"]
    return node | {"status": status, "diagnoses": diagnoses, "options": EMPTY_DICT, "culprits": [], "search": None}


def _run(old: Node) -> Node:
    return record(
        "run",
        old,
        "settings",
        "layout",
        "pending",
        restarts=bool(old["restarts"]),  # it was stored as the user gave it
        problem=record(
            "problem", old, "space", "start", "indexed", "data_size", known=0, variables=_VECTOR, multiobjective=False
        ),
        search=record("saved search", method=old["method_name"], revision=_REVISION, state=None),
        archive=_archive(old),
        outline=None,
        report=_last_report(old["journal"]["method"]),
        report_is_stale=True,
        recent_keys=old["old"],
    )


def _archive(old: Node) -> Node:
    ledger, (entries, arrivals) = old["ledger"], _entries(old)
    nit, failures = old["journal"]["iteration"], ledger["failing"]
    trace, path, interval = ledger["trace"], ledger["path"], ledger["weights_every"]
    return record(
        "archive",
        ledger,
        "best",
        "first",
        "sample",
        counts=record(
            "counts", ledger, "nfev", "nfail", "ncev", nit=nit, failures_in_a_row=failures, changes=0, renewed_at=0
        ),
        history=record("history", ledger, "weights", best=trace, iterates=path, interval=interval),
        best_unchecked=ledger["guess"],
        best_unsolicited=old["record"],
        entries=entries,
        arrivals=arrivals,
        causes=EMPTY_DICT,
        struck=[],
        front=record("front", points=[], slimmed=0, tidy=0),
    )


def _entries(old: Node) -> tuple[list[Node], list[Node]]:
    """Build the archive's entries and arrivals from format 1's cache, current iteration and external points."""
    journal, tally = old["journal"], old["tally"]
    cached = {point["source_id"]: (key, point) for key, point in old["cache"]["items"]}

    def entry(point: Node, purpose: str) -> Node:
        key, whole = cached.pop(point["source_id"], (None, point))
        return record("entry", point=whole, purpose=purpose, key=key, estimate=None)

    seen = [entry(point, "unsolicited") for point in journal["news"]["strays"]] if journal["news"] else []
    arrivals = [entry(point, "unsolicited") for point in old["strays"]]
    slots = [slot for reply in journal["log"] if isinstance(reply, dict) for slot in reply["results"]]
    slots += [[point for _, point in slot["items"]] for slot in tally["results"]] if tally else []
    strays = {each["point"]["source_id"] for each in seen + arrivals}
    asked = {point["source_id"]: point for slot in slots for point in slot if point["source_id"] not in strays}
    arrivals += [entry(point, "probe") for point in asked.values()]
    return [entry(point, "probe") for _, point in list(cached.values())] + seen, arrivals


def _last_report(method: Node) -> Node:
    """Return the method's report as of the start of its last iteration. A running search has no multipliers in it."""
    if method["@"] == "Paper":
        return dict(method["report"], options=method["options"])
    best, local = method["best"], method["local"]
    if local is None:
        return dict(best or _NO_REPORT, noisy=method["noisy"])
    sure = (local["vouched"] or [None])[-1]
    if best is not None and (sure is None or (best["surely_feasible"] or {"f": math.inf})["f"] <= sure["f"]):
        return dict(best, noisy=method["noisy"])
    noisy = method["noisy"] or bool(local["noise"] and local["noise"]["random"])
    diagnoses = ["rough"] if local["noise"] else []
    return dict(_NO_REPORT, iterate=local["centre"], noisy=noisy, surely_feasible=sure, diagnoses=diagnoses)


def _study_state(node: Node) -> Node:
    """Migrate a study's state, adding its latest trials to the archive's outline."""
    run = node["run"]
    if run is None:
        return node | {"known": 0}
    known = {entry["point"]["source_id"] for entry in run["archive"]["entries"] + run["archive"]["arrivals"]}
    numbers = [number for number in node["recent"] if number not in known]
    whole = sum(math.prod(family["shape"]) for family in node["families"]) <= _LONGEST_WHOLE
    count = len(numbers)
    outline = record(
        "outline",
        source_ids=numbers,
        purposes=["probe"] * count,
        whole=[whole] * count,
        arrivals=0,
        front=[],
        slimmed=0,
    )
    return node | {"known": 0, "run": run | {"outline": outline}}


_BUILDERS: Builders = {
    "Space": lambda node: node | {"levels": EMPTY_DICT},
    "Outcome": _report,
    "EngineState": _run,
    "Commit": lambda node: node | {"revision": _REVISION, "fingerprint": None, "running": []},
    "Settings": lambda node: node | {"startup": None, "absolute": False},
    "Observation": lambda node: node | {"estimate": None, "cell": None, "tightest": None},
    "Evaluation": lambda node: node | {"cell": None, "objectives": None, "tightest": None},
    "Parameters": lambda node: record("parameters", node, "described", floating=[]),
    "SearchState": _study_state,
}

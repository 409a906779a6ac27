"""Format 1's method state, as revision 1 of format 2, so that a run of format 1 goes on exactly where it stopped.

Nobody reads the result once no method has revision 1. `search_state` can then give None, and the rest can go.
"""

from .rewriting import Builders, Node, Renamings, record, rewrite

_BUDGET, _RUNNING = 1, -1  # format 1 said BUDGET of a search that was still running
_INFINITY = record("float", value="inf")

_RENAMINGS: Renamings = {
    "Answer": ("BatchResults", {"results": "by_slot"}),
    "Audit": ("ScanResult", {}),
    "Tally": ("BatchProgress", {}),
    "Model": ("LinearModel", {"slopes": "jacobian", "norms": "row_norms", "weights": "row_scaling"}),
    "Noise": ("NoiseEstimate", {"objective": "objective_sigma"}),
    "Anchor": ("SecantPoint", {}),
    "Poll": ("BoundaryES", {"success": "success_rate"}),
    "Scout": ("SurrogateSearch", {"logs": "hyperparameters"}),
    "Trend": ("SeparableQuadratic", {"scale": "scales"}),
}


def new_status(old: int) -> int:
    return _RUNNING if old == _BUDGET else old


def search_state(engine: Node) -> Node:
    """From an `EngineState` whose durable records are in format 2 already."""
    journal, tally = rewrite([engine["journal"], engine["tally"]], _RENAMINGS, _BUILDERS)
    replies = [
        record("OracleReply", fingerprint=reply[0], value=reply[1]) if isinstance(reply, list) else reply
        for reply in journal["log"]
    ]
    round_of_probes = engine["cache"]["items"][-(engine["start"]["shape"][0] + 2) :]
    return record(
        "SearchState",
        log=record("ReplayLog", journal, "method", "news", replies=replies),
        batch=tally,
        speculative=record("dict", items=round_of_probes),
        inherited=None,
    )


def _news(old: Node) -> Node:
    return record("News", old, "best", best_unsolicited=old["record"], arrivals=len(old["strays"]))


def _portfolio(old: Node) -> Node:
    restarts = old["restarts"]
    starts = {
        "first_gradient": restarts["gradient"],
        "box_trend": restarts["trend"],
        "minima_trend": restarts["floors"],
    }
    return record(
        "Portfolio",
        old,
        "best",
        "searches",
        "failed_starts",
        "noisy",
        "followed",
        local=old["local"] and _local_state(old["local"], old["poll"]),
        starts=record("Starts", restarts, "turn", "curved", "untried", **starts),
        exploration=record(
            "Exploration", surrogate=restarts["scout"], budget=restarts["scouting"], best=restarts["scouted"]
        ),
        working_set=old["working"],
        next_start=old["lead"],
        largest_gain=old["progress"],
    )


def _local_state(old: Node, boundary_search: Node | None) -> Node:
    violation, f = old["mark"] or (_INFINITY, _INFINITY)
    progress = record(
        "Progress",
        old,
        "origin",
        "first_value",
        "rounds",
        status=new_status(old["status"]),
        idle_rounds=old["idle"],
        best_round=record("BestRound", violation=violation, f=f),
        reopenings=old["reviews"],
        spare_workers=old["crowded"],
    )
    obstacles = {"flat_violation": old["gated"], "implicit_equality": old["opposed"], "lost_steps": old["walls"]}
    return record(
        "LocalState",
        iterate=record("Iterate", old, "model", "duals", "stationarity", point=old["centre"]),
        scaling=record("Scaling", variable_scales=old["typical"], checked_at=old["revised_at"]),
        progress=progress,
        region=record("TrustRegion", old, "radius"),
        working_set=old["working"],
        penalty=record("Penalty", beta=old["penalty"]),
        quasi_newton=record("QuasiNewton", hessian=old["curvature"], secant_point=old["anchor"]),
        noise=record("NoiseModel", estimate=old["noise"], effort=old["level"], sure_points=old["vouched"]),
        bundle=record("Bundle", old, "cuts", "kinked"),
        obstacles=record("Obstacles", **obstacles),
        boundary_search=boundary_search,
    )


def _dszog(old: Node) -> Node:
    last_mean, total, count = old["levels"]
    window = record("PlateauWindow", last_mean=last_mean, total=total, count=count)
    return record(
        "DSZOG",
        old,
        "accelerated",
        "options",
        "w",
        "weights",
        "steps",
        z_w=old["z"],
        last_move=old["step"],
        failed_rounds=old["failed"],
        step_size=record("StepSize", old, "eta", "ceiling", window=window),
        monitor=record("Monitor", old, "milestone", "mean_gradient"),
        last_report=old["report"],
    )


_BUILDERS: Builders = {"News": _news, "ProxLinear": _portfolio, "Paper": _dszog}

"""What a point's simulations teach: which scenarios should join the members, and which should be excused."""

from typing import NamedTuple

import numpy as np

from ..._problem.simulations import Digest, Simulation, layout_of
from .inspection import OBJECTIVE, scores_of
from .members import NEVER, Members

_JOINING = (0.2, 2)  # at once: per variable, plus a constant
_MORE = 1.5  # times as many join after a check, since the search then has to converge again
# Simulations of other scenarios, for each of the search's own: until all have run once, and afterwards.
_EXPLORING, _WATCHING = 0.5, 0.15
_MOST_EXCHANGES = 30  # of the excused by their scores, which might otherwise cycle
_ENOUGH = 20  # scenarios that show which limits there are


class Occasion(NamedTuple):
    """The circumstances of one point."""

    nfev: int
    dimension: int
    is_a_check: bool  # of the search's best point
    wide: bool  # as in `Members.least`


def learn(members: Members, digest: Digest, occasion: Occasion) -> None:
    """Take in one point's simulations. The changes that they call for wait until an iteration ends."""
    own = [each for each in digest.kept if each.scenario in members.needed and not each.cause]
    for each in own:
        members.place(each)
        if each.largest > 0 and members.enforced(each).max() > 0:
            members.needed[each.scenario] = occasion.nfev
    members.need_the_worst(digest, occasion.nfev)
    ranking, cases = members.ranking, members.cases
    if not len(digest.scored):
        members.credit += (digest.calls + 1) * (_WATCHING if ranking.has_seen_all(cases) else _EXPLORING)
        return
    members.credit, is_first = max(members.credit - digest.calls, 0.0), not len(ranking.scenarios)
    ranking.learn(digest)
    _check_names(members, digest)
    excused = members.excusing or members.excused
    if any(cases.allowed) and not members.choices and members.exchanges < _MOST_EXCHANGES:
        excused = [_worst(members, digest, group, old) for group, old in enumerate(excused)]
        members.excusing = None if excused == members.excused else excused
    joining = _violators(members, digest, excused, occasion)
    room = members.least(occasion.dimension, wide=occasion.wide) - len(members.needed) - len(joining)
    joining += [each for each in _tightest(members, digest, excused, room, rival=not joining) if each not in joining]
    if joining:
        members.joining, members.donors = [*members.joining, *joining], own
        members.needed |= dict.fromkeys(members.needed if is_first else (), NEVER)  # the first was chosen blindly


def _worst(members: Members, digest: Digest, group: int, excused: list[int]) -> list[int]:
    """Return those to excuse. Scores at other points are not comparable, so one that has not run here stays."""
    stay = sorted(set(excused).difference(digest.scored.tolist()))
    return sorted(stay + members.ranking.worst(group, members.cases.allowed[group] - len(stay), digest.scored))


def _check_names(members: Members, digest: Digest) -> None:
    shapes, cases = members.ranking.shapes, members.cases
    groups = {group for shape in shapes for group in cases.groups(shape).tolist()}
    for group, name in enumerate(cases.shares, 1):
        if shapes and group not in groups and (digest.complete or digest.count >= _ENOUGH):
            known = sorted({family.name for shape in shapes for family in layout_of(shape).families})
            raise ValueError(f"may_fail names {name!r}, but simulate returns only {known[:_ENOUGH]}.")


def _violators(members: Members, digest: Digest, excused: list[list[int]], occasion: Occasion) -> list[Simulation]:
    """Choose scenarios that each break a limit, or have a worse objective, by more than those before them."""
    spreads, envelopes = members.ranking.spreads, {OBJECTIVE: np.full(len(digest.f), -np.inf)}

    def cover(each: Simulation) -> None:
        envelopes[each.shape] = np.maximum(envelopes.get(each.shape, 0.0), members.enforced(each, excused))
        envelopes[OBJECTIVE] = np.maximum(envelopes[OBJECTIVE], each.f)

    def excess(each: Simulation) -> float:
        limits = (members.enforced(each, excused) - envelopes.get(each.shape, 0.0)) / spreads[each.shape]
        objectives = (each.f - envelopes[OBJECTIVE]) / spreads[OBJECTIVE] if members.cases.objective == "worst" else []
        return float(np.r_[limits, objectives].max(initial=0.0))

    others = [each for each in digest.kept if each.scenario not in members.needed]
    chosen = [each for each in others if each.cause and not all(each.scenario in group for group in excused)][:1]
    for each in (each for each in digest.kept if each.scenario in members.needed and not each.cause):
        cover(each)
    most = int(_JOINING[0] * occasion.dimension + _JOINING[1])
    others = violators = sorted((each for each in others if not each.cause and excess(each) > 0), key=excess)[::-1]
    while len(chosen) < most and (others := [each for each in others if excess(each) > 0]):
        chosen.append(max(others, key=excess))
        cover(chosen[-1])
    more = int(_MORE * most) - len(chosen) if occasion.is_a_check else 0
    return chosen + [each for each in violators if each not in chosen][:more]


def _tightest(
    members: Members, digest: Digest, excused: list[list[int]], count: int, *, rival: bool
) -> list[Simulation]:
    """Return the `count` others that are likeliest to bind. With `rival`, one at least if it beats all the members."""

    def tightness(each: Simulation) -> tuple[float, bool]:
        scores = scores_of(each, members.cases, members.ranking.spreads, digest.f)
        counted = (s for s, group in zip(scores, [*excused, []], strict=True) if each.scenario not in group)
        return max(counted), each.scenario in members.needed

    ranked = sorted((each for each in digest.kept if not each.cause), key=tightness, reverse=True)
    others = [each for each in ranked if each.scenario not in members.needed]
    return others[: max(count, rival and bool(others) and others[0] is ranked[0])]

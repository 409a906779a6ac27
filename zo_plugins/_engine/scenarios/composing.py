"""An evaluation as the searches see it: its own constraints, followed by the members' limits."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np

from ..._backend import Backend
from ..._problem.constraints import ConstraintFamily, ConstraintLayout
from ..._problem.evaluation import LARGEST_VALUE, Evaluation, join_outputs
from ..._problem.simulations import CaseSet, Simulations, families_in, title_of
from ..replications.cohort import Cohort
from .members import Members

Family = Members | Cohort


def families_of(sets: list[CaseSet]) -> list[Family]:
    return [Cohort(cases) if cases.is_random else Members.of(cases) for cases in sets]


def simulations_at(point: Evaluation, told: Simulations | None, sets: list[Family]) -> Simulations:
    """Return the simulations as an evaluation keeps them. `point` has only its own constraints so far."""
    digests = [digest.unscored() for digest in told.digests] if told else []
    complete = len(digests) == len(sets) and all(digest.complete for digest in digests)
    return Simulations(digests, complete and point.fully_checked, point.max_constraint, point.f)


def lacks_members(point: Evaluation, sets: list[Family]) -> bool:
    digests = point.simulations.digests if point.simulations else []
    return not all(members.covers(each, point.source_id) for members, each in zip(sets, digests, strict=False))


def composed(point: Evaluation, found: Simulations, sets: list[Family], dense: int, backend: Backend) -> Evaluation:
    """Return `point` under the present members. `dense` is the number of its constraints outside the scenarios.

    For one objective, `fully_checked` then means that it has all the members, and `Archive.checked` holds the answer.
    A front has no such second tier, so a point that looks feasible counts only once all the scenarios have run.
    """
    if point.failed:
        return point
    pairs = list(zip_longest(sets, found.digests))
    rows, largests = zip(*(members.rows(digest) for members, digest in pairs), strict=True)
    largest, checked = max(found.others, *largests), all(each.covers(d, point.source_id) for each, d in pairs)
    # The others count only where they refute the point, or it would look like an outlier among its probes.
    largest = found.largest if found.largest == np.inf or largest <= 0 < found.largest else largest
    guessed = not all(digest is not None and members.would_repeat(digest) for members, digest in pairs)
    found = found if guessed == found.guessed else replace(found, guessed=guessed)
    if point.objectives is not None and not found.samples:
        largest = found.largest if found.complete else largest
        checked = found.complete or (checked and largest > 0)
    if not largest < LARGEST_VALUE:
        return point.as_failure()
    if point.outputs is None:  # without its values, it can only turn out worse
        largest, checked = (
            max(largest, point.max_constraint),
            point.fully_checked and (checked if found.samples else found.complete),
        )
        return replace(point, f=found.f, max_constraint=largest, fully_checked=checked, simulations=found.summary())
    own, level = (point.constraints[:dense], backend.asarray(np.concatenate(rows))), sets[0].level(pairs[0][1])
    f = found.f if level is None or level == pairs[0][1].f[0] else found.f - float(pairs[0][1].f[0]) + level
    outputs = join_outputs(backend.asarray([f]), backend.xp.concat(own))
    return replace(point, f=f, outputs=outputs, max_constraint=largest, fully_checked=checked, simulations=found)


def with_slots(layout: ConstraintLayout, sets: list[Family]) -> ConstraintLayout:
    """Return names for all the constraints that a search sees. The name of the room that is not in use is empty."""
    families = list(layout.families)
    for members in sets:
        if isinstance(members, Cohort):
            families += members.constraint_families()
            continue
        slots = [slot for slot in members.slots.values() if slot.end <= members.width]
        for slot in slots:
            families += families_in(slot.name, slot.shape)
            families += [ConstraintFamily(f"{title_of(slot.name)}: objective", [])] * slot.ranked
        families.append(ConstraintFamily("", [members.width - max((slot.end for slot in slots), default=0)]))
    return ConstraintLayout(families) if sets else layout

import numpy as np

from support import evaluation
from zo_plugins._engine.dispatch import PendingBatch, Ticket, key_of
from zo_plugins._engine.gate import Gate
from zo_plugins._methods.common.protocol import Batch, Purpose
from zo_plugins._problem.evaluation import Evaluation


def pending(**more):
    """Slot i wants the point (i, 0), and its substitutes are (i, k)."""
    batch = Batch(np.array([[0.0, 0], [1, 0]]), lambda slot, k: np.array([slot, k], float), 2, **more)
    return PendingBatch(batch, lambda k: np.array([-1.0, k]), None, Gate(None))


def never(key):
    return False


def test_keys_are_stored_so_they_never_change():
    assert key_of(np.array([0.0, 1.5])) == key_of(np.array([-0.0, 1.5])) == 8831964765553818621


def test_a_failure_brings_a_substitute_until_the_slot_is_given_up():
    batch, done = pending(), set()
    batch.record(batch.first[1], evaluation([1, 0], 3.0))
    asked = []
    while not batch.complete:
        (ticket,) = batch.needed(never, done.__contains__)
        batch.record(ticket, Evaluation.failure(ticket.x))
        done.add(ticket.key)
        asked.append(ticket.x.tolist())
    assert asked == [[0, 0], [0, 1]]
    assert [[point.f for point in slot] for slot in batch.results()] == [[], [3]]


def test_spare_workers_get_the_next_probes_and_then_stand_ins():
    batch = pending(candidate=True, speculative=lambda: np.array([[7.0, 7]]))
    busy, spares = {ticket.key for ticket in batch.first}, []
    for _ in range(4):
        spares.append(batch.spare(busy.__contains__, never))
        busy.add(spares[-1].key)
    assert [ticket.x.tolist() for ticket in spares] == [[7, 7], [0, 1], [1, 1], [0, 2]]
    purposes = [batch.record(ticket, evaluation(ticket.x, 0.0)) for ticket in spares[:3]]
    assert purposes == [Purpose.EXTERNAL, Purpose.CANDIDATE, Purpose.PROBE]


def test_a_ticket_of_another_batch_fills_no_slot():
    batch = pending()
    batch.record(Ticket(np.array([5.0, 5]), 0, 1), evaluation([5, 5], 0.0))
    assert batch.results() == [[], []]
    batch.record(Ticket.unasked(np.array([1.0, 0])), evaluation([1, 0], 0.0))
    assert [len(slot) for slot in batch.results()] == [0, 1]

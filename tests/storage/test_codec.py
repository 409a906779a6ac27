import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from phases import PHASES, drive
from support import StrictBackend, to_host
from zo_plugins._backend import Backend
from zo_plugins._storage import decode, encode, snapshot

HOST = Backend()


def round_trip(value, backend=HOST):
    return decode(json.loads(json.dumps(encode(value, backend), allow_nan=False)), backend)


@given(array=arrays(st.sampled_from(["f8", "i8", "?"]), array_shapes(min_dims=0, min_side=0)))
def test_arrays_come_back_bit_for_bit(array):
    found = round_trip(array)
    assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())


@given(
    value=st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.integers() | st.sampled_from(["@", "a"]), inner),
        max_leaves=6,
    )
)
def test_plain_values_come_back(value):
    assert repr(round_trip(value)) == repr(value)


def test_a_device_array_goes_back_to_the_device():
    backend = StrictBackend()
    found = round_trip(backend.asarray([1.0, -np.inf]), backend)
    assert not isinstance(found, np.ndarray)
    assert to_host(found).tolist() == [1, -np.inf]


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    elif dataclasses.is_dataclass(value):
        yield from arrays_in([getattr(value, field.name) for field in dataclasses.fields(value)])
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(item)


@pytest.mark.parametrize("name", ["noise", "kinks", "walls", "surrogate", "adszog"])
def test_every_array_that_a_snapshot_shares_is_read_only(name):
    solver = PHASES[name].solver()
    drive(solver, 200 if name == "walls" else 50, PHASES[name].evaluate)
    found = list(arrays_in(snapshot(solver._session.saved())))
    assert len(found) > 50
    assert not any(array.flags.writeable for array in found)


def test_the_user_gets_arrays_of_their_own():
    solver = PHASES["smooth"].solver()
    drive(solver, 40)
    handed_out = list(arrays_in([dict(solver.result()), solver.ask()]))
    assert len(handed_out) > 10
    assert all(array.flags.writeable for array in handed_out)

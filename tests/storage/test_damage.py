"""Data that is damaged, or newer than this release, gives an error that says which, and is left as it is."""

import contextlib
import copy
import json
import pickle
import sqlite3
import tarfile
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phases import PHASES, drive
from zo_plugins import Solver, ZOMinimaxSampler

SMOOTH = PHASES["smooth"]


def todays_state():
    solver = SMOOTH.solver()
    drive(solver, 14)
    return solver.state_dict()


def released_state(release="format1", name="adszog.13.state"):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / f"{release}.tar.xz") as archive:
        return json.load(archive.extractfile(name))


STATE = todays_state()


def changed(state, path, value):
    """A copy with `value` at `path`. Ellipsis removes what is there."""
    state = copy.deepcopy(state)
    parent = reduce(getitem, path[:-1], state)
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return state


CASES = {
    "a later format": (["format"], 99, "newer"),
    "a later method": (["state", "search", "method"], "simplex", "newer"),
    "a later field": (["state", "archive", "counts", "nskipped"], 3, "newer"),
    "no format": (["format"], ..., "damaged"),
    "no state": (["state"], None, "damaged"),
    "a foreign tag": (["state"], {"@": "os.system"}, "damaged"),
    "a lost count": (["state", "archive", "counts", "nfev"], ..., "damaged.*lacks 'nfev'"),
    "text for a count": (["state", "archive", "counts", "nfev"], "14", "damaged.*'nfev'"),
    "a cut array": (["state", "problem", "start", "data"], "AAAA", "damaged"),
    "an unknown status": (["state", "report", "status"], 42, "damaged"),
    "a lost search": (["state", "search", "state"], None, "damaged"),
    "a lost field of the method": (["state", "search", "state", "log", "method", "noisy"], ..., "damaged"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_state_or_a_checkpoint_is_refused_and_kept(case, tmp_path):
    *change, cause = CASES[case]
    state, path = changed(STATE, *change), tmp_path / "run"
    path.write_text(json.dumps(state))
    for opening in (
        lambda: Solver.from_state_dict(state),
        lambda: SMOOTH.solver(checkpoint=path),
        lambda: SMOOTH.minimize(pytest.fail, checkpoint=path),
    ):
        with pytest.raises(ValueError, match=cause) as caught:
            opening()
        assert ("newer" in str(caught.value)) != ("damaged" in str(caught.value))
    assert path.read_text() == json.dumps(state)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE state SET json = replace(json, '\"nfev\":14', '\"nfev\":13')", "damaged.*checksum"),
        ("UPDATE log SET json = replace(json, 'COMPLETE', 'FAIL') WHERE number = 3", "damaged.*checksum"),
        ("DELETE FROM log WHERE number = 3", "damaged.*13 records"),
        ("DELETE FROM state WHERE number > 20", "damaged"),
        ("DROP TABLE run", "damaged"),
        ("UPDATE run SET format = 99", "newer"),
    ],
)
def test_an_edited_checkpoint_is_refused_and_kept(statement, cause, tmp_path):
    path = tmp_path / "run"
    SMOOTH.minimize(checkpoint=path, max_evals=14)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=cause):
        SMOOTH.minimize(pytest.fail, checkpoint=path)
    assert path.read_bytes() == content


def test_a_changed_digit_in_a_format_2_checkpoint_is_noticed_but_a_change_of_layout_is_harmless(tmp_path):
    path, state = tmp_path / "run", released_state("format2", "smooth.12.checkpoint")
    path.write_text(json.dumps(changed(state, ["state", "archive", "best", "f"], -1.0)))
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        SMOOTH.minimize(checkpoint=path)
    path.write_text(json.dumps(state, indent=2))
    assert SMOOTH.minimize(checkpoint=path).success


def fields_of(data, path=()):
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            if isinstance(key, str):
                yield (*path, key)
            yield from fields_of(value, (*path, key))


@pytest.mark.parametrize("state", [STATE, released_state()], ids=["today", "format 1"])
@settings(max_examples=60)
@given(data=st.data())
def test_any_lost_field_is_noticed_at_once(state, data):
    # The state of format 1's methods is dropped unread.
    path = data.draw(st.sampled_from([path for path in fields_of(state) if not {"journal", "tally"} & {*path[:-1]}]))
    with pytest.raises(ValueError, match="damaged"):
        Solver.from_state_dict(changed(state, path, ...))


def test_opening_old_data_leaves_it_as_it_was():
    state = released_state()
    drive(Solver.from_state_dict(state), 5)
    assert state == released_state()


def test_a_pickled_sampler_from_a_newer_release_says_so():
    sampler = ZOMinimaxSampler(seed=3, method="adszog", options={"beta": 2})
    assert pickle.loads(pickle.dumps(sampler))._settings == sampler._settings
    with pytest.raises(ValueError, match="newer"):
        ZOMinimaxSampler().__setstate__(changed(sampler.__getstate__(), ["_settings", "format"], 99))

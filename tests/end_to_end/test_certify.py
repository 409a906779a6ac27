"""`mean_at_most` and `certify`, against SciPy's intervals and normal closed forms."""

import io

import numpy as np
import optuna
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import stats
from scipy.special import ndtri

from support import objective_of
from zo_plugins import certify, mean_at_most, minimize, pareto_front
from zo_plugins._statistics.confidence import Tally, upper_bounds
from zo_plugins.plots import plot_limits

GROUPS, CENTRES = np.repeat(["a", r"$\b"], 800), np.array([1.0, 2.0])
SEEN, UNSEEN = np.random.default_rng(0).normal(np.repeat(CENTRES, 800), 1, (2, 1600))
BEST, BOX = CENTRES + ndtri(0.2), [(-2, 3)] * 2


def missed(x, scores=UNSEEN):
    x = [*x.values()] if isinstance(x, dict) else x
    return {"missed": mean_at_most(scores < np.repeat(x, 800), 0.2, groups=GROUPS)}


def evaluate(x):
    return -x.sum(), missed(x, SEEN)


@pytest.fixture(scope="module")
def found():
    return minimize(evaluate, [-1, -1], bounds=BOX, max_evals=40, seed=0)


@given(st.integers(30, 500), st.floats(0.05, 0.95), st.floats(0.01, 0.3))
def test_the_bounds_are_those_of_scipy(count, share, level):
    hits, symmetric = int(share * count), ndtri((np.arange(count) + 0.5) / count) + 1e6
    table = np.c_[np.arange(count) < hits, symmetric]
    bounds = upper_bounds(Tally.of(table[9:], Tally.of(table[:9])).estimates(["a", "b"], np.zeros(2)), level)
    assert bounds[0] == pytest.approx(stats.binomtest(hits, count, alternative="less").proportion_ci(1 - level).high)
    student = stats.ttest_1samp(symmetric, 0, alternative="less").confidence_interval(1 - level).high
    assert bounds[1] == pytest.approx(student, abs=1e-6, rel=0)


def test_the_search_aims_inside_and_the_certificate_is_true(front_end):
    result = front_end(evaluate, [-1, -1], BOX, 40)
    table = result.table()
    assert result.feasible and sorted(table["name"]) == [r"missed.$\b", "missed.a"]
    assert (table["estimate"] + 2.5 * table["error"] < 0.2).all()
    assert 0.9 < result.shortlist()[0]["chance_feasible"] < 1
    certificate = certify(result, missed)
    assert certificate.success and certificate.status.name == "CERTIFIED"
    assert (certificate.x < BEST).all() and certificate.x.sum() > BEST.sum() - 0.7


def test_a_study_of_another_sampler():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective_of(evaluate, [(-1, 1.2)] * 2), n_trials=20)
    certificate = certify(study, missed)
    assert certificate.feasible and certificate.params == study.trials[certificate.trial].params
    assert (certificate.x < BEST).all()


def test_the_first_failure_ends_the_tests(found):
    calls = []
    certificate = certify(found, lambda x: calls.append(x) or missed(x, UNSEEN - 1))
    assert len(calls) == 1 and not certificate.feasible and not certificate.success
    assert "no candidate passed" in certificate.message and "relax that limit" in certificate.message


def test_candidates_that_truly_fail_pass_no_more_often_than_the_level(found):
    rng = np.random.default_rng(0)

    def just_beyond(x):
        return {"missed": {"a": mean_at_most(rng.random(800) < 0.201, 0.2), r"$\b": mean_at_most(np.zeros(800), 0.2)}}

    assert 5 <= sum(certify(found, just_beyond).feasible for _ in range(150)) <= 20


def test_a_front_keeps_the_points_that_pass():
    result = pareto_front(lambda x: ([-x.sum(), x[0]], missed(x, SEEN)), [-1, -1], bounds=BOX, max_evals=30, seed=0)
    certificate = certify(result, missed)
    assert certificate.front and all((point.x < BEST).all() for point in certificate.front)


def test_the_plot_shows_the_table(found):
    certificate = certify(found, missed)
    figure = plot_limits(certificate)
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)
    assert figure.axes[0].collections[2].get_offsets()[:, 0].tolist() == certificate.estimates["bound"].tolist()


def test_a_group_that_is_too_small_is_named_at_once():
    with pytest.warns(UserWarning, match="'rare' has 5 and needs at least 45"):  # 0.95 ** 45 < 0.1
        values = mean_at_most(np.zeros(105), 0.05, groups={"all": np.ones(105, bool), "rare": np.arange(105) < 5})
    assert values["all"] < 0 < values["rare"]


@pytest.mark.parametrize(
    ("losses", "groups", "message"),
    [
        ([0, 1, 0], ["a", "b"], "3 losses, but 2 labels"),
        ([0, np.nan], None, "NaN or infinite, the first at position 1"),
        ([0, 1], {"a": [False, False]}, "Group 'a' is empty"),
        ([0, 1], ["a", None], "missing at position 1"),
        ([], None, "no losses"),
    ],
)
def test_bad_losses_and_groups(losses, groups, message):
    with pytest.raises(ValueError, match=message):
        mean_at_most(losses, 0.5, groups=groups)


def test_certify_refuses_what_it_cannot_test(found):
    with pytest.raises(ValueError, match="confidence must be"):
        certify(found, missed, confidence=90)
    with pytest.raises(ValueError, match="no limit from mean_at_most"):
        certify(found, lambda x: {"missed": -1.0})
    with pytest.raises(ValueError, match="which evaluate did not return"):
        certify(found, lambda x: {"missed": {"a": missed(x)["missed"]["a"]}})


def test_a_sample_that_has_missed_the_rare_losses_shows_nothing():
    rare = 100.0 * (np.arange(5000) % 250 == 0)
    result = minimize(lambda x: (x[0], {"cost": mean_at_most(rare, 0.9)}), [1], bounds=[(0, 1)], max_evals=3)
    assert result.feasible and not certify(result, lambda x: {"cost": mean_at_most(np.zeros(50), 0.9)}).feasible
    with pytest.warns(UserWarning, match="needs at least 230"):
        assert mean_at_most([0.3, 0.3], 1) > 0


def test_ambiguous_losses_are_refused():
    frame = pd.DataFrame({"loss": [True, False, True], "group": list("aab")})
    with pytest.raises(ValueError, match="another order"):
        mean_at_most(frame.loss[::-1], 0.5, groups=frame.group)
    with pytest.raises(ValueError, match="a share below 1"):
        mean_at_most(frame.loss, 20)

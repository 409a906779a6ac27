import io

import numpy as np
import pytest
from matplotlib import pyplot

from phases import bowl
from zo_plugins import IndexedConstraints, minimize
from zo_plugins.plots import plot_progress, plot_slack, plot_weights

NAME = r"_cost $\frac$ <b>"  # as math it would not parse, and a legend hides a leading underscore


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")
    return figure.axes


def test_progress_ends_at_the_result(front_end):
    result = front_end(bowl, [0.9] * 3, [(0, 1)] * 3, 40)
    top, bottom = drawn(plot_progress(result))
    assert top.lines[0].get_xydata()[-1].tolist() == [result.nfev, result.fun]
    assert bottom.lines[0].get_ydata()[0] == pytest.approx(0.8)


def test_a_million_rows_draw_few_points_and_keep_the_one_that_binds():
    slack = np.random.default_rng(0).uniform(0.5, 1, (1000, 1000))
    slack[123, 456] = 0
    result = minimize(lambda x: (-x[0], {NAME: x[0] - slack}), [-0.5], bounds=[(-1, 1)], seed=0)
    (axes,) = drawn(plot_slack(result))
    tightest = axes.lines[0].get_ydata()
    assert len(tightest) < 1000
    assert tightest.min() == pytest.approx(0, abs=1e-6)
    assert f" {NAME}[123, 456] (binds)" in [text.get_text() for text in axes.get_legend().get_texts()]
    assert drawn(plot_weights(result))[0].get_yticklabels()[0].get_text() == f"{NAME}[123, 456]"


def test_an_indexed_family_shows_a_sample():
    rows = IndexedConstraints(lambda x, idx: x[0] - np.abs(idx - 77_777) / 1e5, 10**5)
    (axes,) = drawn(plot_slack(minimize(lambda x: -x[0], [-0.5], constraints=rows, bounds=[(-1, 1)], seed=0)))
    positions, slack = axes.collections[0].get_offsets().T
    assert slack.tolist() == pytest.approx((np.abs(positions - 77_777) / 1e5).tolist(), abs=1e-6)
    assert 77_777 in positions


@pytest.mark.parametrize(
    ("evaluate", "title", "error"),
    [
        (lambda x: np.nan, "No point is known to be feasible", "no constraint values"),
        (lambda x: (x[0], [1 + x[0] ** 2]), "No feasible point: the least violation is 1", "Choose a family"),
    ],
)
def test_results_without_a_feasible_point_still_draw(evaluate, title, error):
    result = minimize(evaluate, [0.5], max_evals=30, seed=0)
    (axes,) = drawn(plot_progress(result))
    assert axes.get_title() == title
    drawn(plot_weights(result))
    with pytest.raises(ValueError, match=error):
        plot_slack(result, "missing")


def test_under_noise_progress_names_the_answer_and_not_the_luckiest_value():
    noise = np.random.default_rng(0).normal
    result = minimize(lambda x: (x @ x + noise(0, 0.01), 1 - x.sum() + noise(0, 0.01)), [2, 2], max_evals=300, seed=0)
    top = drawn(plot_progress(result))[0]
    assert top.lines[0].get_ydata()[-1] < result.fun == top.lines[-1].get_ydata()[0]
    assert top.get_title().endswith(f"{result.fun:.7g}")


def test_progress_over_many_decades_has_one_panel_with_a_log_axis():
    (axes,) = drawn(plot_progress(minimize(lambda x: 1e-6 + x @ x, [3, 2], seed=0)))
    assert axes.get_yscale() == "log"


def test_rounding_error_does_not_fill_an_axis():
    result = minimize(lambda x: (-x[0], x[0] - 140), [140 - 1e-6], bounds=[(0, 200)], seed=0)
    assert np.ptp(drawn(plot_progress(result))[0].get_ylim()) > 1
    (axes,) = drawn(plot_slack(result))
    assert axes.get_ylim()[1] > 100 * -result.active_values[0]


def test_soft_constraints_are_marked_at_the_answer_and_not_at_the_iterate():
    result = minimize(lambda x: (x[0], 1 - x), [2.0], method="adszog", options={"beta": 10}, max_evals=600, seed=0)
    assert result.feasible
    assert result.active_values[0] > 0
    (axes,) = drawn(plot_slack(result))
    assert axes.lines[-1].get_ydata()[0] == result.x[0] - 1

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
    assert f" {NAME}[123, 456]" in [text.get_text() for text in axes.get_legend().get_texts()]
    assert drawn(plot_weights(result))[0].get_yticklabels()[0].get_text() == f"{NAME}[123, 456]"


def test_an_indexed_family_shows_a_sample():
    rows = IndexedConstraints(lambda x, idx: x[0] - np.abs(idx - 77_777) / 1e5, 10**5)
    (axes,) = drawn(plot_slack(minimize(lambda x: -x[0], [-0.5], constraints=rows, bounds=[(-1, 1)], seed=0)))
    positions, slack = axes.collections[0].get_offsets().T
    assert slack.tolist() == pytest.approx((np.abs(positions - 77_777) / 1e5).tolist(), abs=1e-6)
    assert 77_777 in positions


@pytest.mark.parametrize("evaluate", [lambda x: np.nan, lambda x: (x[0], [1 + x[0] ** 2])])
def test_results_without_a_feasible_point_still_draw(evaluate):
    result = minimize(evaluate, [0.5], max_evals=30, seed=0)
    assert drawn(plot_progress(result))[0].texts[0].get_text() == "no feasible point"
    drawn(plot_weights(result))
    with pytest.raises(ValueError, match="Choose a family"):
        plot_slack(result, "missing")

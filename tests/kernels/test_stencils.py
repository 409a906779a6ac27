import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from zo_plugins._kernels.stencils import stencils

AXES = np.eye(2)
offsets = st.floats(0.01, 1) | st.floats(-1, -0.01)


@given(a=offsets, b=offsets, slope=st.floats(-9, 9), curvature=st.floats(-9, 9))
def test_two_samples_at_any_offsets_differentiate_a_parabola_exactly(a, b, slope, curvature):
    assume(abs(a - b) > 0.31 * abs(a))
    first, second = stencils([[a * AXES[0], b * AXES[0]]], AXES[:1], central=True)
    rises = np.array([slope * t + curvature * t * t / 2 for t in (a, b)])
    assert (first @ rises).item() == pytest.approx(slope, abs=1e-9)
    assert (second @ rises).item() == pytest.approx(curvature, abs=1e-7)


def test_they_are_the_textbook_weights():
    h = 0.5
    first, second = stencils([[h * AXES[0], -h * AXES[0]], [h * AXES[1], 2 * h * AXES[1]]], AXES, central=True)
    assert first * h == pytest.approx(np.array([[1 / 2, -1 / 2, 0, 0], [0, 0, 2, -1 / 2]]))
    assert second * h * h == pytest.approx(np.array([[1, 1, 0, 0], [0, 0, -2, 1]]))


@pytest.mark.parametrize(("other", "central"), [(-0.5, False), (0.55, True)])
def test_a_forward_difference_is_used_if_asked_for_or_if_the_samples_nearly_coincide(other, central):
    first, second = stencils([[0.5 * AXES[0], other * AXES[0]]], AXES[:1], central)
    assert (first.tolist(), second.any()) == ([[2, 0]], False)


def test_a_direction_whose_sample_is_missing_or_was_moved_aside_gets_no_weight():
    first, _ = stencils([[np.array([0.5, 0.4])], []], AXES, central=False)
    assert not first.any()

"""Each of DAQP's exit flags leads to a right answer. A degenerate program gives them by chance, so they are imposed."""

import numpy as np
import pytest
from scipy.optimize import linprog

from zo_plugins._kernels import qp

BOX = (np.full(2, -5.0), np.full(2, 5.0))
# Nearly linear: its minimizer is the vertex (1, 2), with the multipliers (1, 1).
CORNER = qp.Program(1e-9 * np.eye(2), -np.ones(2), np.eye(2), np.array([1.0, 2.0]), BOX)
EMPTY = CORNER._replace(matrix=np.array([[1.0, 0], [-1, 0]]), limits=np.array([1.0, -2.0]))


def impose(monkeypatch, flag, s):
    monkeypatch.setattr(qp, "_active_set", lambda *_: (flag, np.array(s, float), np.zeros(2)))


@pytest.mark.parametrize("flag", [-1, -2, -3, -4, -5, -6, 0, 4])
def test_a_flag_without_a_solution_is_not_believed(monkeypatch, flag):
    impose(monkeypatch, flag, [3, 3])
    s, multipliers = qp.solve_qp(CORNER)
    assert (*s, *multipliers) == pytest.approx([1, 2, 1, 1])


def test_an_inexact_solution_is_taken_only_if_it_nearly_meets_the_rows(monkeypatch):
    impose(monkeypatch, qp.Exit.INEXACT, [1 + 1e-10, 2])
    assert qp.solve_qp(CORNER)[0][0] == 1 + 1e-10


@pytest.mark.parametrize("flag", [None, -2, 4])
def test_rows_that_conflict_have_no_solution(monkeypatch, flag):
    if flag is not None:
        impose(monkeypatch, flag, [1.5, 0])
    assert qp.solve_qp(EMPTY) is None


@pytest.mark.parametrize("seed", range(10))
def test_nearly_parallel_rows_agree_with_an_lp_solver(seed):
    rng = np.random.default_rng(seed)
    matrix = np.vander(rng.uniform(-1, 1, 60), 14)
    matrix, limits, box = np.r_[matrix, -matrix], rng.uniform(0, 1e-3, 120), (-np.ones(14), np.ones(14))
    program = qp.Program(1e-6 * np.eye(14), rng.normal(size=14), matrix, limits, box)
    s, _ = qp.solve_qp(program)
    assert program.excess(s) < 1e-8
    assert program.gradient @ s == pytest.approx(
        linprog(program.gradient, matrix, limits, bounds=(-1, 1)).fun, abs=1e-4
    )


def test_the_tests_run_with_the_contracts_on():
    with pytest.raises(AssertionError, match="the box is empty"):
        qp.solve_qp(qp.Program(np.eye(1), np.ones(1), np.zeros((0, 1)), np.zeros(0), (np.ones(1), np.zeros(1))))

"""Of several optimal fits, the same one comes back whatever the route to it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog

from qrlib import InputError, load_dataset, rq, rq_fit
from qrlib.solvers import solve, solve_process, solve_reweighted
from tests.solvers.hard_problems import highs, loss_of, problem_with_ties


def assert_same(ours, theirs):
    # Different optima lie a gap between two responses apart, which is far more.
    assert_allclose(ours, theirs, atol=1e-7)


def least_among_optima(objective, X, y, tau):
    """Return the least ``objective @ b`` that HiGHS finds among the optimal fits."""
    n, p = X.shape
    best = loss_of(highs(X, y, tau, 1 - tau), X, y, tau)
    return linprog(
        np.append(objective, np.zeros(2 * n)),
        A_ub=[np.repeat([0, tau, 1 - tau], [p, n, n])],
        b_ub=[best + 1e-10],
        A_eq=sparse.hstack([X, sparse.eye(n), -sparse.eye(n)]),
        b_eq=y,
        bounds=[(None, None)] * p + [(0, None)] * (2 * n),
    ).fun


@pytest.mark.parametrize("seed", range(20))
def test_the_fit_is_the_lowest_optimum_or_that_of_the_callers_objective(seed):
    rng = np.random.default_rng(seed)
    X, y, tau = problem_with_ties(rng, [12, 60])
    mean, own = X.mean(axis=0), rng.normal(size=X.shape[1])
    lowest = mean @ rq_fit(X, y, tau).params
    assert lowest == pytest.approx(least_among_optima(mean, X, y, tau), abs=1e-5)
    chosen = own @ solve(X, y, tau, 1 - tau, tie_break=own).params
    assert chosen == pytest.approx(least_among_optima(own, X, y, tau), abs=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_the_fit_ignores_order_units_origins_start_and_repeats(seed):
    rng = np.random.default_rng(seed)
    X, y, tau = problem_with_ties(rng, [12, 60, 240, 3000])
    n, p = X.shape
    fitted, order = X @ rq_fit(X, y, tau).params, rng.permutation(n)
    assert_same(X @ rq_fit(X[order], y[order], tau).params, fitted)
    for Z in X * rng.lognormal(0, 5, p), X + np.append(0, rng.integers(99, size=p - 1)):
        assert_same(Z @ rq_fit(Z, 1.8 * y + 32, tau).params, 1.8 * fitted + 32)
    assert_same(X @ solve(X, y, tau, 1 - tau, start=rng.normal(size=p)).params, fitted)
    counts = rng.integers(1, 3, 4)[np.arange(n) % 4]
    repeated = rq_fit(X.repeat(counts, axis=0), y.repeat(counts), tau).params
    assert_same(X @ rq_fit(X, y, tau, weights=counts / 10).params, X @ repeated)


def test_a_balanced_panel_has_one_fit_dense_or_sparse():
    rng, rows = np.random.default_rng(0), np.arange(280)
    X = np.column_stack([np.eye(70)[rows % 70], np.eye(4)[rows // 70, 1:]])
    X[:, 0], y, order = 1, rng.normal(size=280), rng.permutation(280)
    shuffled = rq_fit(sparse.csr_array(X[order]), y[order])
    assert_same(shuffled.params, rq_fit(X, y).params)


def test_a_million_sorted_rows_give_each_group_its_lowest_quantile():
    y = np.sort(np.random.default_rng(0).normal(size=1_000_000))
    groups = np.eye(8) + np.outer(np.arange(8) > 0, np.eye(8)[0])
    params = rq_fit(np.tile(groups, (125_000, 1)), y, 0.1).params
    assert_allclose(groups @ params, y[100_000 - 8 : 100_000], rtol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_the_process_and_the_bootstrap_choose_as_a_single_fit_does(seed):
    rng = np.random.default_rng(seed)
    X, y, tau = problem_with_ties(rng, [24, 60])
    breakpoints, params = solve_process(X, y)
    middles = (breakpoints[1:] + breakpoints[:-1]) / 2
    assert_same(X @ params, X @ rq_fit(X, y, middles).params)
    counts = rng.integers(1, 3, (30, len(y)))
    draws = solve_reweighted(X, y, tau, counts, rq_fit(X, y, tau).params)
    alone = [rq_fit(X, y, tau, weights=count).params for count in counts]
    assert_same(draws @ X.T, alone @ X.T)


def test_a_level_of_two_rows_gets_the_lower_as_its_median():
    flats = load_dataset("munich_rent").sample(frac=1, random_state=1)[:100]
    fit = rq("rent ~ area + yearc + location", flats, np.arange(1, 20) / 20)
    is_rare = flats["location"] == flats["location"].value_counts().idxmin()
    lower, upper = np.sort((flats["rent"] - fit.predict()[0.5])[is_rare])
    assert lower == pytest.approx(0, abs=1e-7)
    assert upper > 1


def test_an_older_processors_arithmetic_gives_the_same_fits(tmp_path):
    code = """if True:
        import sys, numpy as np, qrlib as qr
        from tests.solvers.hard_problems import problem_with_ties
        rng = np.random.default_rng(0)
        problems = [problem_with_ties(rng, [24, 100, 1200]) for _ in range(150)]
        np.save(sys.argv[1], np.hstack([qr.rq_fit(*p).resid for p in problems]))
    """
    files = tmp_path / "own.npy", tmp_path / "older.npy"
    for file, kernel in zip(files, [{}, {"OPENBLAS_CORETYPE": "Nehalem"}], strict=True):
        command, top = [sys.executable, "-c", code, file], Path(__file__).parents[2]
        subprocess.run(command, cwd=top, env=os.environ | kernel, check=True)
    assert_same(*map(np.load, files))


@pytest.mark.parametrize("tie_break", [[1.0, 2.0], [np.nan]])
def test_a_bad_objective_is_refused(tie_break):
    with pytest.raises(InputError, match="tie_break"):
        solve(np.ones((4, 1)), np.arange(4.0), 1, 1, tie_break=tie_break)


def test_every_percentile_of_two_groups_is_the_lower_of_its_two_optima():
    y, taus = np.random.default_rng(0).normal(size=(2, 2000)), np.arange(1, 100) / 100
    params = rq_fit(np.tri(2).repeat(2000, axis=0), np.sort(y).ravel(), taus).params
    assert_same(np.tri(2) @ params, np.sort(y)[:, 19:-1:20])

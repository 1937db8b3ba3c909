"""Weights so uneven that sums over the rows lose the light ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from qrlib import InputError, rq_fit
from qrlib.solvers import solve, solve_process, solve_reweighted
from tests.solvers.hard_problems import assert_proved, highs, make_design

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("n", [41, 400, 20_000])
def test_weights_that_underflow_leave_the_fit_of_the_other_rows(n):
    rng = np.random.default_rng(n)
    X, y = make_design(rng, "normal", n, 3), rng.standard_normal(n)
    weights = np.exp(-(np.linspace(0, 38.6, n) ** 2) / 2)
    assert weights[-1] == 5e-324
    rows = weights > 1e-7  # HiGHS resolves no less, and the rest move nothing
    expected = highs(X[rows], y[rows], 0.3 * weights[rows], 0.7 * weights[rows])
    for params in (
        rq_fit(X, y, 0.3, weights=weights).params,
        solve(X, y, 0.3 * weights, 0.7 * weights).params,
        solve_reweighted(X, y, 0.3, weights[None], np.zeros(3))[0],
    ):
        assert_allclose(params, expected, rtol=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_weights_over_sixty_orders_of_magnitude_end_with_a_proof(seed):
    rng = np.random.default_rng(seed)
    X = make_design(rng, ["dummies", "rare", "skewed"][seed % 3], 2000, 4 + 6 * seed)
    y, weights = rng.standard_normal(2000), rng.lognormal(0, 20, 2000)
    assert_proved(rq_fit(X, y, 0.1, weights=weights), X, y, 0.1, weights)


@pytest.mark.parametrize(("n", "p"), [(40, 3), (4000, 6), (1400, 70)])
@pytest.mark.parametrize("tau", [0.02, 0.77])
def test_each_group_gets_its_own_quantile_however_light(n, p, tau):
    rng = np.random.default_rng(n)
    group, y, weights = np.arange(n) % p, rng.normal(size=n), rng.uniform(0.5, 1, n)
    expected = [
        np.quantile(y[rows], tau, weights=weights[rows], method="inverted_cdf")
        for rows in (group == g for g in range(p))
    ]
    X = np.eye(p)[group]
    X[:, 0] = 1
    weights *= np.resize([1e-15, 1, 1e-200, 1e-9, 1e-12, 1e-30], p)[group]
    for params in (
        rq_fit(sparse.csr_array(X), y, tau, weights=weights).params,
        solve_reweighted(X, y, tau, weights[None], np.zeros(p))[0],
    ):
        assert_allclose(X[:p] @ params, expected, atol=1e-12)


def test_a_light_group_takes_the_slope_of_the_heavy_rows():
    rng = np.random.default_rng(0)
    x, y, is_light = rng.normal(size=404), rng.normal(size=404), np.arange(404) < 101
    X = np.column_stack([np.ones(404), x, ~is_light])
    height, slope = highs(X[~is_light, :2], y[~is_light], 0.5, 0.5)
    own = np.median((y - slope * x)[is_light])
    params = rq_fit(X, y, weights=np.where(is_light, 1e-20, 1)).params
    assert_allclose(params, [own, slope, height - own], rtol=1e-8)


def test_the_process_refuses_a_group_that_it_would_lose():
    X = np.column_stack([np.ones(40), np.arange(40) % 2])
    with pytest.raises(InputError, match="too uneven"):
        solve_process(X, np.arange(40.0), np.where(X[:, 1], 1, 1e-20))

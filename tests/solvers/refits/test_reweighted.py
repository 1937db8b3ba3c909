import numpy as np
import pytest

from qrlib.solvers import rq_fit, solve_reweighted
from tests.solvers.hard_problems import assert_proved, loss_of, random_problem


@pytest.mark.parametrize("seed", range(30))
def test_every_draw_is_optimal_or_lacks_rank(seed):
    rng = np.random.default_rng(seed)
    X, y, tau, _ = random_problem(rng, [30, 800, 6000], [2, 4, 14])
    n, p = X.shape
    counts = rng.multinomial(n, np.full(n, 1 / n), size=6).astype(np.uint8)
    draws = solve_reweighted(X, y, tau, counts, rq_fit(X, y, tau).params)
    for count, params in zip(counts.astype(float), draws, strict=True):
        if np.linalg.matrix_rank(X[count > 0]) < p:
            assert np.isnan(params).all()
            continue
        # Once checked, a dual bounds the loss from below, whoever found it.
        alone = rq_fit(X, y, tau, weights=count)
        assert_proved(alone, X, y, tau, count)
        rounding = 1e-12 * count @ (np.abs(X) @ np.abs(params) + 1)
        assert loss_of(params, X, y, tau, count) <= y @ alone.dual + rounding

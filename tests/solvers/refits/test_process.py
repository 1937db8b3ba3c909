import numpy as np
import pytest

from qrlib import InputError, rq_fit
from qrlib.solvers import solve_process
from tests.solvers.hard_problems import (
    assert_proved,
    highs,
    loss_of,
    make_design,
    make_response,
    random_problem,
)


def test_the_process_of_a_constant_is_the_sorted_sample():
    y = np.random.default_rng(0).standard_normal(1500)
    breakpoints, params = solve_process(np.ones((1500, 1)), y)
    assert breakpoints == pytest.approx(np.arange(1501) / 1500, abs=1e-10)
    assert params[0] == pytest.approx(np.sort(y), rel=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_each_fit_is_distinct_and_optimal_at_both_ends_of_its_interval(seed):
    rng = np.random.default_rng(seed)
    X, y, _, w = random_problem(rng, [30, 120, 700], [2, 3])
    breakpoints, params = solve_process(X, y, w)
    assert (np.diff(breakpoints) > 0).all()
    assert (np.abs(np.diff(params)).max(axis=0) > 1e-13).all()
    scale = 1 if w is None else w
    for j in rng.integers(params.shape[1], size=2):
        for tau in breakpoints[j : j + 2].clip(1e-11, 1 - 1e-11):
            best = loss_of(highs(X, y, tau * scale, (1 - tau) * scale), X, y, tau, w)
            # Computing a loss rounds each fitted value, and some rows are huge.
            rounding = 1e-15 * np.sum(scale * (abs(X) @ abs(params[:, j]))) + 1e-9
            assert loss_of(params[:, j], X, y, tau, w) <= best * (1 + 1e-9) + rounding


def test_a_design_past_the_limit_is_refused():
    with pytest.raises(InputError, match="grid of levels"):
        solve_process(np.ones((2_100_000, 10)), np.ones(2_100_000))


@pytest.mark.parametrize("seed", [63, 85, 88, 181, 204, 397])
def test_wild_rows_do_not_stop_the_process_short_of_its_end(seed):
    X, y, _, w = random_problem(np.random.default_rng(seed), [20, 100, 400], [2, 3, 6])
    assert np.abs(X).max() > 1e9
    breakpoints, params = solve_process(X, y, w)
    best = rq_fit(X, y, 0.999, weights=w)
    assert_proved(best, X, y, 0.999, w)
    fit = params[:, breakpoints.searchsorted(0.999) - 1]
    assert fit == pytest.approx(best.params, abs=1e-6)  # wild rows cost nine digits


@pytest.mark.parametrize("kind", ["widening", "ratings", "mostly exact"])
def test_regions_within_regions_give_the_fits_of_rq_fit(monkeypatch, kind):
    monkeypatch.setattr("qrlib.solvers.refits.walk._NEAR_ROWS", 20)
    monkeypatch.setattr("qrlib.solvers.refits.walk._NEAR_ROWS_PER_COLUMN", 0)
    rng = np.random.default_rng(0)
    X = make_design(rng, "skewed", 900, 3)
    y, taus = make_response(rng, kind, X), rng.uniform(size=30)
    breakpoints, params = solve_process(X, y)
    expected = rq_fit(X, y, taus).params
    assert params[:, breakpoints.searchsorted(taus) - 1] == pytest.approx(expected)

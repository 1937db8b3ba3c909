"""The censored path against Kaplan-Meier, HiGHS and the uncensored solver."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog

from qrlib import InputError, load_dataset
from qrlib.inference.resampling import Resampler
from qrlib.loss import check_loss
from qrlib.models.crq import windows
from qrlib.models.crq.batched import refit_censored
from qrlib.models.crq.solver import CensoredProblem
from qrlib.solvers import rq_fit
from qrlib.solvers.refits import walk as regions

TAUS = np.arange(1, 20) / 20


def kaplan_meier(y, event, weights=None):
    """Return the quantiles at TAUS, infinite if never reached, and the top level."""
    quantiles, survival = np.full(len(TAUS), np.inf), Fraction(1)
    w = np.array([*map(Fraction, np.ones(len(y)) if weights is None else weights)])
    for time in np.unique(y[event]):
        survival *= 1 - sum(w[event & (y == time)]) / sum(w[y >= time])
        reached = float(1 - survival) >= TAUS
        quantiles[reached] = np.minimum(quantiles[reached], time)
    return quantiles, float(1 - survival)


def simulate(seed, n, kind="smooth"):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.uniform(size=n), rng.integers(2, size=n)])
    time = X @ [1, 2, 1] + (1 + X[:, 1]) * rng.normal(size=n)
    end = rng.normal(4, 2, size=n)
    if kind == "tied":
        X[:, 1], time, end = np.round(4 * X[:, 1]), np.round(time), np.round(end)
    if kind == "outliers":
        time[:3], end[:3] = [-1e12, -1e9, 1e12], np.inf
    return X, np.minimum(time, end), time <= end


@pytest.mark.parametrize("seed", range(60))
def test_groups_get_their_kaplan_meier_quantiles(seed):
    rng = np.random.default_rng(seed)
    n, groups = rng.choice([6, 20, 120]), 1 + seed % 3
    group = np.arange(n) % groups
    y = [
        rng.integers(6, size=n) / 10,
        rng.exponential(size=n),
        rng.lognormal(0, 4, size=n),
        rng.integers(30, size=n) + 1.7e9,
    ][seed % 4]
    event = rng.uniform(size=n) < 0.75
    rows = np.tri(groups)
    data = CensoredProblem(rows[group], y, event)
    walk = data.follow(np.append(TAUS, 1))

    curves = [kaplan_meier(y[group == g], event[group == g]) for g in range(groups)]
    expected = np.column_stack([quantiles for quantiles, _ in curves])
    known = np.isfinite(expected).all(axis=1)
    assert walk.limit == pytest.approx(min(top for _, top in curves), abs=1e-10)
    fitted = data.params(walk.bases[:-1]) @ rows.T
    # Only the rounding of sums of coefficients separates them.
    np.testing.assert_allclose(fitted[known], expected[known], rtol=1e-12, atol=1e-11)


@pytest.mark.parametrize(
    ("n", "kind"), [(150, "smooth"), (400, "tied"), (150, "outliers"), (2500, "smooth")]
)
def test_without_censoring_the_fit_minimises_the_check_loss(n, kind):
    X, y, _ = simulate(1, n, kind)
    data = CensoredProblem(X, y, np.ones(n, dtype=bool))
    fits = data.params(data.follow(TAUS).bases)
    best = rq_fit(X, y, TAUS).params.T
    y = y.clip(-1e3, 1e3)  # changes both losses alike, and keeps their digits
    for tau, ours, theirs in zip(TAUS, fits, best, strict=True):
        loss = check_loss(y - X @ ours, tau).sum()
        assert loss == pytest.approx(check_loss(y - X @ theirs, tau).sum(), rel=1e-11)


def test_peng_and_huang_on_a_grid_converges_to_the_path():
    X, y, event = simulate(2, 40)
    grid = np.arange(1, 301) / 600
    data = CensoredProblem(X, y, event)
    ours = data.params(data.follow(grid).bases)

    expected, at_risk, same = np.zeros(len(y)), np.ones(len(y)), []
    for hazard, fit in zip(np.diff(-np.log1p(-grid), prepend=0), ours, strict=True):
        expected += at_risk * hazard
        dual = linprog(
            -y[event], A_eq=X[event].T, b_eq=(event - expected) @ X, bounds=(0, 1)
        )
        params = -dual.eqlin.marginals
        at_risk = (y - X @ params > 1e-9) * 1.0
        at_risk[event] = dual.x
        same.append(np.allclose(params, fit))
    # They part only next to a step, and where the path rests on a censored row.
    resting = (np.abs(y - ours @ X.T) < 1e-9)[:, ~event].any(axis=1)
    assert resting.mean() < 0.3
    assert np.mean(np.array(same)[~resting]) > 0.95


@pytest.mark.parametrize("kind", ["smooth", "tied", "outliers"])
def test_resamples_stepped_together_match_those_stepped_alone(kind):
    data = CensoredProblem(*simulate(3, 80, kind))
    counts = Resampler(80).counts(np.random.default_rng(0), 30)
    together = refit_censored(data, TAUS, counts)
    alone = np.concatenate([refit_censored(data, TAUS, row[None]) for row in counts])
    np.testing.assert_array_equal(together[:, -1], alone[:, -1])
    np.testing.assert_allclose(together, alone, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("kind", ["smooth", "tied", "outliers"])
def test_the_rows_in_view_change_no_fit(monkeypatch, kind):
    X, y, event = simulate(9, 900, kind)
    X[:, 1] += np.random.default_rng(0).uniform(size=900) / 9  # so that no rows merge
    data = CensoredProblem(X, y, event)
    counts = Resampler(900).counts(np.random.default_rng(0), 16)

    def fits(near_rows):
        for module in regions, windows:
            monkeypatch.setattr(module, "_NEAR_ROWS", near_rows)
            monkeypatch.setattr(module, "_NEAR_ROWS_PER_COLUMN", 0)
        return [refit_censored(data, TAUS[:14], part) for part in (counts, counts[:2])]

    # With 12 rows in view there are wider regions too; with 900, none is set aside.
    for nested, whole in zip(fits(12), fits(900), strict=True):
        np.testing.assert_allclose(nested, whole, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_rows_of_barely_any_weight_do_not_end_the_path(seed):
    X, y, event = simulate(seed, 600)
    is_light = np.arange(600) % 2 == 0
    weights = np.where(
        is_light, 10 ** np.random.default_rng(0).uniform(-11, -8, 600), 1
    )
    data = CensoredProblem(X, y, event, weights)
    heavy = CensoredProblem(X[~is_light], y[~is_light], event[~is_light])
    taus = TAUS[:14] + 1e-4  # away from the levels at which a group's fit jumps
    ours, expected = (each.params(each.follow(taus).bases) for each in (data, heavy))
    np.testing.assert_allclose(ours[:, 1], expected[:, 1], rtol=1e-9)


def test_resamples_of_a_single_distinct_row_give_that_row():
    data = CensoredProblem(np.ones((5, 1)), np.full(5, 2.0), np.ones(5, dtype=bool))
    assert (refit_censored(data, TAUS, np.ones((20, 5)))[:, 0] == 2).all()


def test_counts_act_as_repeated_rows():
    X, y, event = simulate(4, 100)
    counts = Resampler(100).counts(np.random.default_rng(0), 16)
    taus = TAUS[:12]
    results = refit_censored(CensoredProblem(X, y, event), taus, counts)
    for count, result in zip(counts, results, strict=True):
        rows = np.repeat(np.arange(100), count)
        data = CensoredProblem(X[rows], y[rows], event[rows])
        expected = data.params(data.follow(taus).bases)
        # A group's coefficient can have a range of optima, but the slope is unique.
        np.testing.assert_allclose(result[1], expected[:, 1], rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-300, 1.0, 1e300])
def test_weighted_groups_get_the_quantiles_of_survfit(unit):
    reference = Path(__file__).parents[2] / "reference/weighted_kaplan_meier.json"
    R, uis = json.loads(reference.read_text()), load_dataset("uis")
    rows, weights = np.tri(2), unit * np.exp(uis["age"].to_numpy() / 7)
    y, event = uis["time"].to_numpy(float), uis["relapsed"].to_numpy(bool)
    data = CensoredProblem(rows[uis["long_treatment"].astype(int)], y, event, weights)
    walk = data.follow(np.append(R["taus"], 1))
    assert walk.limit == pytest.approx(min(R["highest"]), abs=1e-9)
    known = np.flatnonzero(np.array(R["taus"]) < walk.limit)
    expected = np.array(R["quantiles"])[:, known].astype(float)
    np.testing.assert_allclose(rows @ data.params(walk.bases[known]).T, expected)


@pytest.mark.parametrize("kind", ["smooth", "tied"])
def test_whole_weights_act_as_repeated_rows_in_any_unit(kind):
    X, y, event = simulate(5, 120, kind)
    repeats = np.random.default_rng(0).integers(1, 5, 120)
    rows = np.repeat(np.arange(120), repeats)
    weighted = CensoredProblem(X, y, event, 0.37 * repeats)
    repeated = CensoredProblem(X[rows], y[rows], event[rows])
    ours, theirs = (data.follow(np.append(TAUS, 1)) for data in (weighted, repeated))
    assert ours.limit == pytest.approx(theirs.limit, abs=1e-10)
    np.testing.assert_allclose(
        weighted.params(ours.bases), repeated.params(theirs.bases), atol=1e-10
    )


@pytest.mark.parametrize("spread", [1, 30])
def test_without_censoring_weights_give_the_weighted_fit(spread):
    X, y, _ = simulate(6, 300)
    weights = np.exp(-((spread * np.linspace(0, 1.2, 300)) ** 2) / 2)
    data = CensoredProblem(X, y, np.ones(300, dtype=bool), weights)
    expected = rq_fit(X, y, TAUS, weights=weights).params.T
    np.testing.assert_allclose(data.params(data.follow(TAUS).bases), expected)


def test_counts_multiply_the_weights():
    X, y, event = simulate(7, 100)
    weights = np.random.default_rng(1).lognormal(size=100)
    counts = Resampler(100).counts(np.random.default_rng(0), 16)
    results = refit_censored(CensoredProblem(X, y, event, weights), TAUS[:10], counts)
    for count, result in zip(counts, results, strict=True):
        kept = count > 0
        data = CensoredProblem(X[kept], y[kept], event[kept], (count * weights)[kept])
        expected = data.params(data.follow(TAUS[:10]).bases)
        np.testing.assert_allclose(result[:3].T, expected, rtol=1e-9)


def test_a_group_of_negligible_weight_is_refused():
    X, y, event = simulate(8, 100)
    with pytest.raises(InputError, match="too uneven"):
        CensoredProblem(X, y, event, np.where(X[:, 2], 1e-12, 1.0))


@pytest.mark.parametrize("seed", range(20))
def test_kernel_weights_give_weighted_kaplan_meier_quantiles(seed):
    rng, rows = np.random.default_rng(seed), np.tri(3)
    group, y = np.arange(150) % 3, rng.integers(12, size=150).astype(float)
    event = rng.uniform(size=150) < 0.8
    weights = np.exp(-(rng.uniform(0, 20, 150) ** 2) / 2)
    data = CensoredProblem(rows[group], y, event, weights)
    walk = data.follow(TAUS)
    known = walk.limit >= TAUS
    for g, fitted in enumerate(rows @ data.params(walk.bases).T):
        own = group == g
        expected, _ = kaplan_meier(y[own], event[own], weights[own])
        np.testing.assert_allclose(fitted[known], expected[known], atol=1e-9)

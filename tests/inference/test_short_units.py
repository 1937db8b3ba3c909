"""Quantiles and persistence within short units, held to known distributions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

from qrlib.inference.changes import Changes
from qrlib.inference.persistence import Persistence
from qrlib.inference.unit_quantiles import UnitQuantiles

TAUS = [0.1, 0.5, 0.9]


def average(units, weights, values, persistence=None):
    found = UnitQuantiles(units, weights, TAUS, persistence)
    return np.average(found.of(np.tile(values[:, None], 3)), 0, weights)


def persistent(units, periods, share, decay):
    rng = np.random.default_rng(0)
    steps = rng.normal(0, np.sqrt(1 - decay**2), (units, 40))
    lasting = lfilter([1], [1, -decay], steps)[:, -periods:].ravel()
    return np.sqrt(share) * lasting + rng.normal(0, np.sqrt(1 - share), lasting.shape)


@pytest.mark.parametrize("law", [stats.norm(), stats.t(5), stats.gumbel_r()])
@pytest.mark.parametrize("unevenness", [0, 0.7])
def test_the_average_of_short_units_is_the_true_quantile(law, unevenness):
    rng = np.random.default_rng(0)
    units = rng.permutation(np.arange(20_000).repeat(rng.integers(1, 11, 20_000)))
    weights = rng.lognormal(0, unevenness, len(units))
    found = average(units, weights, law.rvs(len(units), random_state=rng))
    # The standard error is about 0.01. Plain sample quantiles miss a tail by over 0.1.
    assert_allclose(found, law.ppf(TAUS), atol=0.04)


def test_weights_that_depend_on_the_values_still_count_in_long_units():
    values = np.random.default_rng(0).normal(size=100_000)
    # These weights turn the standard normal into one with a mean of a half.
    found = average(np.arange(100_000) // 200, np.exp(values / 2), values)
    assert_allclose(found, stats.norm(0.5).ppf(TAUS), atol=0.03)


def test_uneven_weights_give_one_answer_in_any_order_and_scale():
    rng = np.random.default_rng(0)
    units, values = np.arange(600) // 6, rng.normal(size=600)
    weights, order = rng.integers(1, 4, 600) * 1.0, rng.permutation(600)
    moved = average(99 - units[order], weights[order] / 7, values[order])
    assert_allclose(moved, average(units, weights, values), rtol=1e-9)


@pytest.mark.parametrize(("share", "decay"), [(1, 0), (1, 0.6), (1, -0.4), (0.5, 0.6)])
def test_persistence_is_found_whatever_the_units_effects(share, decay):
    units, errors = np.arange(160_000) // 8, persistent(20_000, 8, share, decay)
    found = Persistence(units, errors + units % 7, np.ones(len(units)))
    assert_allclose([found.share, found.decay], [share, decay], atol=0.05)
    within = errors.reshape(-1, 8).std(axis=1, ddof=1)
    assert found.shown == pytest.approx(np.sqrt(np.mean(within**2)), abs=0.02)
    quantiles = average(units, np.ones(len(units)), errors, found)
    assert_allclose(quantiles, stats.norm.ppf(TAUS), atol=0.06)


@pytest.mark.parametrize("periods", [4, 8, 35])
@pytest.mark.parametrize("decay", [0, 0.7])
def test_persistence_is_found_whatever_the_rows_scales(periods, decay):
    count = 280_000 // periods
    units, errors = np.arange(280_000) // periods, persistent(count, periods, 1, decay)
    scales = np.tile(1 + (np.arange(periods) % 7 == 3), count)
    found = Persistence(units, scales * errors, np.ones(len(units)))
    # Independent errors need no help from the scales.
    found = found.given(scales) if decay else found
    assert_allclose([found.share, found.decay], [1, decay], atol=0.04)


def test_changes_are_what_least_squares_on_the_rows_leaves():
    sizes = [1, 2, 3, 4, 7, 4]
    units = np.repeat(np.arange(6), sizes)
    resid = np.random.default_rng(0).uniform(-1, 1, len(units))
    resid[0] = 1
    first, second = np.nonzero(np.triu(units[:, None] == units, 1))
    rows = np.eye(len(units))[first] + np.eye(len(units))[second]
    rows -= pd.DataFrame(rows).groupby(units[first]).transform("mean").to_numpy()
    lags = np.eye(7)[second - first, 1:]
    left = lags - rows @ np.linalg.lstsq(rows, lags)[0]
    found = Changes(units, resid, np.ones(len(units)))
    assert_allclose(found.squares, (resid[first] - resid[second]) ** 2 @ left)
    assert_allclose(found.expected, left.T @ left, atol=1e-12)


def test_three_rows_a_unit_show_no_persistence():
    units, errors = np.arange(3000) // 3, persistent(1000, 3, 1, 0.5)
    found = Persistence(units, errors, np.ones(3000))
    assert (found.shown, found.doubt) == pytest.approx((1, 0))


@pytest.mark.parametrize(("share", "decay"), [(1, 0.8), (0.5, 0.6), (1, -0.4)])
def test_the_divider_solves_with_the_errors_correlations(share, decay):
    found = Persistence(np.arange(80) // 8, persistent(10, 8, 1, 0), np.ones(80))
    found.share, found.decay = share, decay
    units, values = np.repeat([0, 1, 2], [4, 1, 3]), np.arange(8.0)
    apart = abs(np.subtract.outer(np.arange(8), np.arange(8)))
    matrix = np.where(apart, share * decay**apart, 1) * (units[:, None] == units)
    assert_allclose(found.divider(units)(values), np.linalg.solve(matrix, values))

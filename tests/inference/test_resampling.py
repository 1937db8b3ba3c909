import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import qrlib as qr
from qrlib.inference.resampling import Resampler, resample


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    return pd.DataFrame({"x": x, "y": x + rng.normal(size=120), "w": rng.random(120)})


@pytest.mark.parametrize("n", [7, 2000])
def test_counts_are_multinomial(n):
    counts = Resampler(n).counts(np.random.default_rng(0), 400_000 // n)
    assert (counts.sum(axis=1) == n).all()
    shares = np.bincount(counts.ravel())[:5] / counts.size
    assert_allclose(shares, stats.binom.pmf(range(5), n, 1 / n), atol=0.003)
    assert stats.chisquare(counts.sum(axis=0)).pvalue > 0.001


def test_clusters_are_drawn_whole():
    counts = Resampler(6, np.array([0, 1, 0, 2, 2, 2])).counts(
        np.random.default_rng(0), 50
    )
    assert_array_equal(counts, counts[:, [2, 1, 0, 5, 3, 4]])
    assert (counts[:, [0, 1, 3]].sum(axis=1) == 3).all()


def test_blocks_recover_the_variance_of_a_dependent_mean():
    noise = np.random.default_rng(1).normal(size=20_003)
    series = np.convolve(noise, np.ones(4), "valid")  # its mean has variance 16 / n
    means = resample(
        lambda c: c @ series / 20_000, Resampler(20_000, block=50), n_boot=400
    )
    assert means.std() == pytest.approx(4 / np.sqrt(20_000), rel=0.15)


@pytest.mark.parametrize("weighted", [False, True])
def test_each_draw_is_the_fit_to_its_resampled_rows(data, weighted):
    weights = "w" if weighted else None
    fit = qr.rq("y ~ x", data, [0.31, 0.77], weights=weights)
    draws = fit.summary("boot", n_boot=4, seed=3).draws
    for draw, counts in enumerate(resample(np.copy, Resampler(120), n_boot=4, seed=3)):
        refit = qr.rq(
            "y ~ x", data.loc[data.index.repeat(counts)], fit.tau, weights=weights
        )
        assert_allclose(draws.loc[draw], refit.params.T.stack(), rtol=1e-9)


def test_draws_depend_on_the_seed_and_not_on_the_workers(data):
    fit = qr.rq("y ~ x", data)
    serial = fit.summary("boot", n_boot=1100).draws
    assert fit.summary("boot", n_boot=1100, n_jobs=2).draws.equals(serial)
    assert not fit.summary("boot", n_boot=1100, seed=1).draws.equals(serial)


def test_a_resample_that_loses_a_level_keeps_its_other_estimates(data):
    data["rare"] = (data.index == 0).astype(float)
    with pytest.warns(qr.QrlibWarning, match="seen once"):
        summary = qr.rq("y ~ x + rare", data, 0.4321).summary("boot", n_boot=12)
    counts = resample(np.copy, Resampler(120), n_boot=12)
    assert f"{np.sum(counts[:, 0] == 0)} of the 12 resamples lost" in summary.notes[-1]
    # The lone row is fitted exactly, so the slope is that of the other rows.
    X, y = np.column_stack([np.ones(119), data.x[1:]]), data.y[1:]
    slopes = [qr.rq_fit(X, y, 0.4321, weights=c[1:]).params[1] for c in counts]
    assert_allclose(summary.draws[0.4321, "x"], slopes, rtol=1e-9)

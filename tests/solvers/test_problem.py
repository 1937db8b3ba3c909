"""Responses that stretch the range of a float."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from qrlib import InputError, rq_fit
from tests.solvers.hard_problems import assert_proved, make_design

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(("n", "zeros"), [(400, 0.99), (20_000, 0.9), (20_000, 0)])
@pytest.mark.parametrize("unit", [1e-30, 1])
@pytest.mark.parametrize("outliers", [[1], [1, 1, -1]])
def test_the_largest_float_acts_as_any_value_on_its_side(n, zeros, unit, outliers):
    rng = np.random.default_rng(0)
    X = make_design(rng, "normal", n, 4)
    y = unit * rng.standard_normal(n) * (rng.uniform(size=n) >= zeros)
    mild = y.copy()
    y[: len(outliers)] = 1e308 * np.array(outliers)
    mild[: len(outliers)] = 1e3 * unit * np.array(outliers)
    for tau in 0.5, 0.97:
        expected = rq_fit(X, mild, tau)
        assert_proved(expected, X, mild, tau)
        assert_allclose(rq_fit(X, y, tau).params, expected.params, atol=1e-10 * unit)


@pytest.mark.parametrize("seed", range(15))
def test_zeros_beside_values_of_every_magnitude_are_fitted(seed):
    rng = np.random.default_rng(seed)
    X = make_design(rng, "normal", 500, 3)
    y = np.exp(-rng.exponential(200, 500)) * (rng.uniform(size=500) < 0.2)
    assert_proved(rq_fit(X, y, 0.93), X, y, 0.93)


def test_a_range_that_floats_cannot_compare_is_refused():
    y = np.append(1e-200 * np.arange(50), 1e308)
    with pytest.raises(InputError, match="more than floats can compare"):
        rq_fit(np.ones((51, 1)), y)

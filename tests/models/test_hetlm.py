import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import qrlib as qr
from qrlib.models.hetlm import solver


def sample(n):
    rng = np.random.default_rng(5)
    x = rng.integers(0, 1024, n) / 512
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + np.exp(x - 1) * rng.normal(size=n)})


def test_the_model_is_recovered_and_its_band_holds_95_percent():
    data = sample(40_000)
    fit = qr.hetlm("y ~ x", data)
    band = fit.predict(data)
    # Each tolerance is about three standard errors.
    assert_allclose(fit.mean.params, [1, 2], atol=0.03)
    assert_allclose(fit.variance.params, [-2, 2], atol=0.07)
    assert data["y"].between(band[0.025], band[0.975]).mean() == pytest.approx(
        0.95, abs=0.004
    )


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_units_do_not_matter(unit):
    data = sample(300)
    moved = data.assign(y=unit * data["y"], x=1.7e12 + 512 * data["x"])
    assert_allclose(
        qr.hetlm("y ~ x", moved).predict(moved) / unit,
        qr.hetlm("y ~ x", data).predict(data),
        atol=1e-9,
    )
    assert qr.bp_test("y ~ x", moved).lm == pytest.approx(qr.bp_test("y ~ x", data).lm)


def test_an_offset_does_not_stop_the_rounds_early():
    data = sample(300)
    far = qr.hetlm("y ~ x", data.assign(y=data["y"] + 1e8)).predict() - 1e8
    assert_allclose(far, qr.hetlm("y ~ x", data).predict(), atol=0.02)


def test_it_says_so_when_it_runs_out_of_rounds(monkeypatch):
    monkeypatch.setattr(solver, "MAX_ROUNDS", 1)
    with pytest.warns(qr.QrlibWarning, match="did not converge"):
        fit = qr.hetlm("y ~ x", sample(50))
    assert not fit.converged
    assert "did not converge" in repr(fit)


def test_a_zero_residual_is_left_out_of_the_variance_model():
    with pytest.warns(qr.QrlibWarning, match="1 of 5 residuals are zero"):
        fit = qr.hetlm("y ~ 1", {"y": [1, 2, 3, 4, 5]}, correct_bias=False)
    assert fit.variance.params.item() == pytest.approx(np.log([4, 1, 1, 4]).mean())


@pytest.mark.parametrize("formula", ["I(3 * x + 0.1) ~ x", "y ~ C(x == x.max())"])
def test_a_variance_that_the_data_cannot_show_is_refused(formula):
    with pytest.raises(qr.InputError, match="variance cannot be estimated"):
        qr.hetlm(formula, sample(20))


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x"])
def test_breusch_pagan_is_n_times_the_r_squared_of_the_squared_residuals(formula):
    data = sample(80)
    X = np.vander(data["x"], 2)[:, : 1 if "0" in formula else 2]
    resid = data["y"] - X @ np.linalg.lstsq(X, data["y"])[0]
    expected = 80 * np.corrcoef(resid**2, data["x"])[0, 1] ** 2
    assert qr.bp_test(formula, data).lm == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "message"), [("y ~ 1", "no covariate"), ("I(x / 3) ~ x", "exact fit")]
)
def test_breusch_pagan_refuses_when_there_is_nothing_to_test(formula, message):
    with pytest.raises(qr.InputError, match=message):
        qr.bp_test(formula, sample(20))

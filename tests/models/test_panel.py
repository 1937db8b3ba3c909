"""``rq_panel``, held to R scripts of its definitions and to known truths."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import ndtri

import qrlib as qr
from qrlib.solvers.effects import Effects
from tests.models.test_absorbed import panel

R = json.loads((Path(__file__).parents[1] / "reference/panels.json").read_text())
MEN = qr.load_dataset("union_wages").query(
    "person < 1600 and year <= 1983 + person % 5"
)
WAGES = "log_wage ~ union + married | person + year"
TAUS = [0.1, 0.9]


@pytest.mark.parametrize("name", ["uncorrected", "corrected"])
@pytest.mark.parametrize("rows_weigh", ["even", "weighted"])
def test_moments_agree_with_their_definition_in_r(name, rows_weigh, monkeypatch):
    # R cannot draw our random halves, so both sides take the early and the late years.
    rows = MEN.groupby("person")["year"].transform("size")
    half = 2 * MEN["person"] + (MEN["year"] - 1980 >= rows // 2)
    halves = Effects(np.column_stack([half, MEN["year"]]))
    monkeypatch.setattr("qrlib.models.panel.fit.cut_in_two", lambda *_: halves)
    weights = None if rows_weigh == "even" else 1 + 2 * MEN["union"] + MEN["year"] % 3
    fit = qr.rq_panel(
        WAGES, MEN, R["taus"], weights=weights, correct_bias=name == "corrected"
    )
    assert_allclose(fit.params, R[name][rows_weigh], rtol=1e-7)


def test_correlated_effects_reach_the_loss_of_r():
    fit = qr.rq_panel(WAGES, MEN, R["taus"], method="cre")
    assert_allclose(fit.loss, R["cre_loss"], rtol=1e-8)
    assert "clusters" in fit.summary().method


def test_the_correction_removes_most_of_the_bias():
    data, truth = panel(8000, 6, spread=1), 1 + ndtri(TAUS)
    fit = qr.rq_panel("y ~ x | unit + year", data, TAUS)
    plain = qr.rq_panel("y ~ x | unit + year", data, TAUS, correct_bias=False)
    errors = fit.bse.loc["x"]
    assert (abs(fit.params.loc["x"] - truth) < 2 * errors).all()
    assert (abs(plain.params.loc["x"] - truth) > 3 * errors).all()


def persistent(units, decay=0.7):
    """Return 8 periods of AR(1) errors, whose true slopes are ``1 + ndtri(tau)``."""
    rng = np.random.default_rng(0)
    errors = lfilter([np.sqrt(1 - decay**2)], [1, -decay], rng.normal(size=(units, 30)))
    data = panel(units, 8)[["unit", "year", "x"]]
    return data.assign(y=data["x"] + (1 + data["x"]) * errors[:, -8:].ravel())


def unscaled(units, decay):
    """Return a `persistent` panel, and its errors before they were scaled."""
    data = persistent(units, decay)
    return data, (data["y"] - data["x"]) / (1 + data["x"])


def test_estimates_allow_for_errors_that_persist():
    data, truth = persistent(3000), 1 + ndtri(TAUS)
    fit = qr.rq_panel("y ~ x | unit", data.sample(frac=1, random_state=0), TAUS)
    undated = qr.rq_panel("y ~ x | unit", data.drop(columns="year"), TAUS)
    misses = abs(undated.params.loc["x"] - truth)
    assert (abs(fit.params.loc["x"] - truth) < misses / 2).all()
    # Without periods the bias is most of the error, and should be of its true size.
    assert_allclose(undated.bse.loc["x"], misses, rtol=0.35)
    said = re.search(r"correlation of (\S+)", str(fit.summary()))[1]
    assert float(said) == pytest.approx(0.7, abs=0.02)
    assert "pass time=" in str(undated.summary())


def test_the_band_of_the_average_unit_holds_its_true_quantile():
    fits = [
        qr.rq_panel("y ~ x | unit + year", panel(1000, 4, seed=seed), TAUS)
        for seed in range(12)
    ]
    bands = pd.concat(fit.confidence_band({"x": 1}) for fit in fits)
    truth = 0.3 + 1 + 1.5 * ndtri(TAUS)  # the years add 0.3 on average
    # The mean has a standard error of 0.02. The half-panel jackknife would miss by 0.6.
    assert_allclose(bands["estimate"].mean(), truth, atol=0.05)
    is_held = (bands["lower"] < truth) & (truth < bands["upper"])
    assert is_held.to_numpy().sum() >= 20  # of 24; fewer has a chance of 0.6%
    assert (bands["upper"] - bands["lower"]).max(axis=None) < 0.4


def test_predictions_restore_the_spread_that_persistent_errors_hide():
    fit = qr.rq_panel("y ~ x | unit", persistent(6000), TAUS)
    # A unit's mean takes a quarter of the spread, so the residuals would miss by 0.6.
    assert_allclose(fit.predict({"x": [1]}).loc[0], 1 + 2 * ndtri(TAUS), atol=0.2)


def test_the_correction_allows_for_weights_that_vary_within_a_unit():
    data, truth = panel(8000, 8, spread=1), 1 + ndtri(TAUS)
    data["w"] = np.random.default_rng(1).lognormal(0, 1, len(data))
    fit = qr.rq_panel(
        "y ~ x | unit", data.assign(y=data["y"] - data["year"] / 5), TAUS, weights="w"
    )
    assert (abs(fit.params.loc["x"] - truth) < 2 * fit.bse.loc["x"]).all()
    assert_allclose(fit.predict({"x": [1]}).loc[0], 1 + 2 * ndtri(TAUS), atol=0.15)
    with pytest.raises(qr.InputError, match="weights are so uneven"):
        qr.rq_panel("y ~ x | unit", data, weights=data["w"] ** 5)


def test_weights_that_go_with_the_spread_move_neither_tail_more_than_the_other():
    data = panel(20_000, 8)
    data["x"] = 1.0 * (data["year"] >= data["unit"] % 11)
    data["y"] = (1 + data["x"] / 2) * data["z"]
    fit = qr.rq_panel("y ~ x | unit", data, TAUS, weights=1 + 3 * data["x"])
    # Each has a standard error of 0.01.
    assert_allclose(fit.predict({"x": [1]}).loc[0], 1.5 * ndtri(TAUS), atol=0.035)


@pytest.mark.parametrize(("decay", "weight"), [(0, 3), (0.6, 1), (0.6, 3)])
def test_the_pull_of_a_row_on_its_units_effect_is_not_taken_for_scale(decay, weight):
    # Rows treated in the last year are heavy, or have few errors like their own.
    data, errors = unscaled(4000, decay)
    data["x"] = 1.0 * (data["year"] == 7) * (data["unit"] % 2)
    data["y"], weights = data["x"] + errors, 1 + (weight - 1) * data["x"]
    fit = qr.rq_panel("y ~ x | unit", data, TAUS, weights=weights)
    plain = qr.rq_panel("y ~ x | unit", data, TAUS, weights=weights, correct_bias=False)
    # The treatment adds 1 at every level, with a standard error of 0.05.
    assert_allclose(fit.params.loc["x"], 1, atol=0.1)
    assert np.ptp(fit.params) < 0.1 and np.ptp(plain.params) > 0.2


@pytest.mark.parametrize("decay", [0, 0.5, 0.8])
def test_a_wide_last_period_is_not_taken_for_persistence(decay):
    data, errors = unscaled(20_000, decay)
    data["x"] = 1.0 * (data["year"] == 7) * (data["unit"] % 2)
    data["y"] = (1 + 0.8 * data["x"]) * errors
    fit = qr.rq_panel("y ~ x | unit", data, TAUS)
    assert_allclose(fit.params.loc["x"], 0.8 * ndtri(TAUS), atol=0.08)
    band = fit.confidence_band({"x": 0}).loc[0]
    assert ((band["lower"] < ndtri(TAUS)) & (ndtri(TAUS) < band["upper"])).all()
    assert (band["upper"] - band["lower"] < 0.1 + decay / 2).all()


@pytest.mark.parametrize("change", [-0.2, -0.4, -0.6, -0.8])
def test_intervals_hold_a_narrowing_that_the_residuals_sizes_hide(change):
    data, errors = unscaled(10_000, 0.8)
    data["x"] = 1.0 * (data["year"] == 7) * (data["unit"] % 2)
    data["y"] = (1 + change * data["x"]) * errors
    fit, truth = qr.rq_panel("y ~ x | unit", data, TAUS), change * ndtri(TAUS)
    misses, reach = abs(fit.params.loc["x"] - truth), 1.96 * fit.bse.loc["x"]
    assert (misses < reach).all() and (reach < 0.15 + 2.5 * misses).all()


@pytest.mark.parametrize("decay", [0, 0.5])
def test_a_spread_that_grows_over_the_years_is_predicted_in_full(decay):
    data, errors = unscaled(10_000, decay)
    data["y"] = (1 + data["year"] / 7) * errors
    fit = qr.rq_panel("y ~ x | unit + year", data, TAUS)
    # The residuals alone would put the two years 1.6 to 1.8 times apart, and not 2.
    ends = fit.predict({"x": 1, "year": [0, 7]})
    assert_allclose(ends, np.outer([1, 2], ndtri(TAUS)), rtol=0.06)


def test_a_placebo_with_heavy_weights_moves_no_quantile_of_real_fares():
    routes = qr.load_dataset("airfares")
    start = np.random.default_rng(0).integers(1998, 2003, routes["route"].max() + 1)
    routes["x"] = 1.0 * (routes["year"] >= start[routes["route"]])
    formula, weights = "log(fare) ~ x | route + year", 1 + 2 * routes["x"]
    fit = qr.rq_panel(formula, routes, TAUS, weights=weights)
    assert (abs(fit.params) < 1.96 * fit.bse).all(axis=None)
    assert (fit.bse < 0.03).all(axis=None)


def test_the_periods_are_found_in_any_form():
    data = persistent(80)
    expected = qr.rq_panel("y ~ x | unit", data, TAUS).bse
    bare, year = data.drop(columns="year"), data["year"]
    names = pd.Categorical.from_codes(year, list("zbycxdwe"))
    days = pd.to_datetime(365 * year + data["unit"], unit="D")
    for table, time in [
        (data.set_index("year").sample(frac=1, random_state=0), None),
        (bare.assign(wave=names, junk=[[]] * len(data)), None),
        (bare.assign(day=days), None),
        (data.assign(decoy=year * 3 % 8), "year"),
        (bare, year.to_numpy() / 4),
        (bare.assign(wave="w" + (year + 6).astype(str)), None),
        (bare, (2000 + year // 4).astype(str) + "Q" + (year % 4).astype(str)),
    ]:
        fit = qr.rq_panel("y ~ x | unit", table, TAUS, time=time)
        assert_allclose(fit.bse, expected, rtol=1e-7)


@pytest.mark.parametrize("form", ["%b", "%m/%Y"])
def test_text_is_not_taken_for_periods_in_the_order_of_the_alphabet(form):
    data = persistent(80)
    month = pd.to_datetime(31 * data.pop("year"), unit="D").dt.strftime(form)
    fit = qr.rq_panel("y ~ x | unit", data.assign(month=month))
    assert "pass time=" in str(fit.summary())
    with pytest.raises(qr.InputError, match="order of the periods"):
        qr.rq_panel("y ~ x | unit", data, time=month.astype("category"))


def test_a_column_under_another_name_does_not_pass_for_the_average_in_silence():
    data = persistent(20).assign(note=0)
    fit = qr.rq_panel("y ~ x | unit + year", data)
    average = fit.predict(data.drop(columns="year"))
    with pytest.warns(qr.QrlibWarning, match="no 'year'.*'yr'"):
        assert_allclose(fit.predict(data.rename(columns={"year": "yr"})), average)


def test_a_panel_may_have_more_periods_than_units_and_a_unit_seen_once():
    data = panel(12, 30).query("unit > 0 or year == 0")
    assert qr.rq_panel("y ~ x | unit + year", data, TAUS).bse.notna().all(axis=None)


def test_a_row_that_rules_the_means_is_named():
    data = panel(50, 8)
    data.loc[17, "y"] = 999
    with pytest.warns(qr.QrlibWarning, match="Row 17 alone"):
        qr.rq_panel("y ~ x | unit", data)


def test_the_formula_for_the_errors_agrees_with_resampling_units():
    fit = qr.rq_panel("y ~ x + z | unit", panel(400, 8), TAUS)
    formula, boot = (
        fit.summary(**options).table["std_error"] for options in ({}, {"n_boot": 150})
    )
    # 150 draws leave a noise of 6% in each.
    assert_allclose(formula, boot, rtol=0.2)


def test_the_random_halves_ignore_the_order_and_units_of_the_rows():
    data = panel(60, 7).round(1)  # rounding ties many responses
    moved = data.sample(frac=1, random_state=0).reset_index(drop=True)
    first = qr.rq_panel("y ~ x | unit", data, TAUS)
    second = qr.rq_panel("y ~ x | unit", moved.assign(y=1e9 * moved["y"]), TAUS)
    assert_allclose(second.params / 1e9, first.params, rtol=1e-9)
    assert_allclose(second.bse / 1e9, first.bse, rtol=1e-7)


def test_units_seen_once_add_nothing_and_are_counted():
    data = panel(60, 7)
    padded = pd.concat([data, panel(9, 1, seed=1).assign(unit=np.arange(100, 109))])
    fit = qr.rq_panel("y ~ x | unit", padded, TAUS)
    assert_allclose(fit.params, qr.rq_panel("y ~ x | unit", data, TAUS).params)
    assert fit.n_short == 9
    assert "location alone: 9." in str(fit.summary())
    # Such a unit's own row is its mean, and its spread is that of the average unit.
    spreads = fit.predict(padded).diff(axis=1).iloc[:, 1]
    assert_allclose(spreads.tail(9), spreads.head(-9).mean(), rtol=1e-6)
    assert (fit.resid.tail(9)[0.1] > 0).all() and (fit.resid.tail(9)[0.9] < 0).all()


def test_scales_that_are_not_positive_are_counted_and_warned_of():
    data = panel(200, 6)
    data["y"] = data["z"] * data["x"] ** 2
    with pytest.raises(qr.InputError, match=r"not positive.* tau = 0\.02, so"):
        qr.rq_panel("y ~ x | unit", data, [0.02, 0.5])
    with pytest.warns(qr.QrlibWarning, match="scale is not positive"):
        fit = qr.rq_panel("y ~ x | unit", data.drop(columns="year"), [0.3, 0.7])
    resid = data["y"] - data["x"] * fit.location["x"]
    sizes = (resid - resid.groupby(data["unit"]).transform("mean")).abs()
    own = data["x"] * fit.scale["x"]
    scales = own + (sizes - own).groupby(data["unit"]).transform("mean")
    assert fit.n_not_positive == (scales <= 0).sum()
    assert np.isfinite(fit.summary().table).all(axis=None)


def test_a_tail_too_thin_for_the_units_rows_gets_no_interval():
    fit = qr.rq_panel("y ~ x | unit", panel(2000, 4, spread=0.1), [0.02, 0.05])
    with pytest.warns(qr.QrlibWarning, match="0.02: the units have too few rows"):
        assert fit.bse.loc["x"].isna().tolist() == [True, False]


def test_a_covariate_that_varies_in_one_unit_gets_no_interval():
    data = panel(50, 8)
    data["z"] = np.where(data["unit"] == 0, data["z"], 1.0)
    with pytest.warns(qr.QrlibWarning, match="No interval for z.*too few clusters"):
        errors = qr.rq_panel("y ~ x + z | unit", data).bse
    assert errors.isna().tolist() == [False, True]


def test_correlated_effects_take_two_periods_and_lasting_covariates():
    data = panel(300, 2).assign(z=lambda rows: rows["unit"] % 3)
    fit = qr.rq_panel("y ~ x + z | unit", data, 0.37, method="cre")
    data["mean"] = data.groupby("unit")["x"].transform("mean")
    by_hand = qr.rq("y ~ x + z + mean", data, 0.37)
    expected = by_hand.summary(cluster="unit").table.loc[fit.summary().table.index]
    assert_allclose(fit.summary().table, expected, rtol=1e-6)
    assert_allclose(fit.predict(data), by_hand.predict(data), atol=1e-9)
    expected = by_hand.confidence_band(data, se="ker", cluster="unit")
    assert_allclose(fit.confidence_band(data, se="ker"), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "periods", "options", "message"),
    [
        ("y ~ x", 5, {}, r"as in 'y ~ x \| unit'"),
        ("y ~ x | unit", 3, {}, "4 rows or more. Use method='cre'"),
        ("y ~ x | unit", 2, {"correct_bias": False}, "3 rows or more"),
        ("y ~ x | unit", 1, {}, "Too few observations"),
        ("y ~ x + I(unit % 2) | unit", 5, {}, "constant within each level"),
        ("I(0 * y) ~ x | unit", 5, {}, "must vary"),
        ("y ~ x + year | unit + year", 5, {"method": "cre"}, "'year' follows from"),
        ("y ~ x | unit", 5, {"method": "mm"}, "'moments' or 'cre'"),
        ("y ~ x | unit", 5, {"method": "cre", "time": "year"}, "go with"),
        ("y ~ x | unit", 5, {"time": "yaer"}, "no column 'yaer'"),
    ],
)
def test_bad_input_is_named(formula, periods, options, message):
    with pytest.raises(qr.InputError, match=message):
        qr.rq_panel(formula, panel(30, periods), **options)

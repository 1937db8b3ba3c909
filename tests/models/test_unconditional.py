"""Effects on the response's own quantiles, and the gap between two groups."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import ndtri

import qrlib as qr
from tests.models.families import sample

pytestmark = pytest.mark.filterwarnings("error")

TESTS = Path(__file__).parents[1]
R = json.loads((TESTS / "reference" / "unconditional.json").read_text())
TAUS, MODEL = [0.1, 0.5, 0.9], "rent ~ area + yearc"
FLATS = qr.load_dataset("munich_rent")[:1000].assign(
    rent=lambda d: d["rent"] + np.sin(np.arange(1, 1001)),
    w=[1, 3] * 500,
    better=lambda d: d["location"] != "average",
)


def shifted(n, seed=0):
    """Return data in which d adds 1 to x, and 0.5 more to y; x adds 1 to y."""
    rng = np.random.default_rng(seed)
    d = rng.integers(2, size=n)
    x = rng.normal(size=n) + d
    return pd.DataFrame({"x": x, "d": d, "y": x + 0.5 * d + rng.normal(size=n)})


@pytest.mark.parametrize(
    ("case", "formula"),
    [("plain", MODEL), ("absorbed", MODEL + " | district + location")],
)
def test_effects_are_those_of_the_definition_in_r(case, formula):
    fit = qr.rq_unconditional(formula, FLATS, TAUS, bandwidth=30)
    assert_allclose(fit.params, R[case], rtol=1e-7)


def test_weighted_effects_are_r_s_but_for_the_row_at_the_quantile():
    fit = qr.rq_unconditional(MODEL, FLATS, TAUS, weights="w", bandwidth=30)
    # R counts that row wholly below; we count the part that makes the share exact.
    assert (abs(fit.params - np.array(R["weighted"])) < 0.15 * fit.bse).all(axis=None)


def test_at_the_median_the_bandwidth_is_silverman_s():
    # R divides the interquartile range by 1.34, not 1.349, and interpolates quartiles.
    fit = qr.rq_unconditional(MODEL, FLATS)
    assert fit.bandwidth == pytest.approx(R["silverman"], rel=0.015)


def test_in_large_samples_the_bandwidth_shrinks_as_the_cube_root():
    scores = {n: ndtri((np.arange(n) + 0.5) / n) for n in (1000, 8000)}
    few, many = (qr.rq_unconditional("y ~ 1", {"y": y}) for y in scores.values())
    assert few.bandwidth / many.bandwidth == pytest.approx(2, rel=0.01)


def test_absorbed_effects_predict_as_dummies_do():
    absorbed = qr.rq_unconditional("rent ~ area | location", FLATS, TAUS, weights="w")
    dummies = qr.rq_unconditional("rent ~ area + location", FLATS, TAUS, weights="w")
    assert_allclose(absorbed.predict(FLATS), dummies.predict(FLATS))
    # Their leverages differ a little.
    assert_allclose(absorbed.bse.loc["area"], dummies.bse.loc["area"], rtol=0.005)


def test_errors_allow_for_the_quantile_and_density_as_the_bootstrap_does():
    data = shifted(4000).assign(y=lambda d: d["y"] + 3 * d["x"])
    fit = qr.rq_unconditional("y ~ x + d", data, TAUS)
    boot = fit.summary(n_boot=600).select("x")["std_error"]
    # 600 draws leave a noise of 3%. Least squares' own errors are under half as large.
    assert_allclose(fit.bse.loc["x"], boot, rtol=0.15)


@pytest.mark.parametrize("heaped", [1, 0.3])
def test_heaps_leave_the_effect_of_a_shift_as_it_is(heaped):
    data = shifted(40_000).query("d == 0")
    rounds = np.random.default_rng(1).uniform(size=len(data)) < heaped
    taus, rounded = np.arange(2, 19) / 20, data["y"].mask(rounds, data["y"].round())
    exact = qr.rq_unconditional("y ~ x", data, taus)
    fit = qr.rq_unconditional("y ~ x", data.assign(y=rounded), taus)
    # With normal covariates, the truth is the slope itself.
    assert (abs(fit.params - 1) < 2.5 * fit.bse).loc["x"].all()
    assert abs((fit.params - exact.params).loc["x"].mean()) < 0.01


def wages(n, median, minimum=0, rounding=np.round):
    """Return log wages before and after rounding: a third to $5, and the rest to $1.

    Most of those under any `minimum` are paid just that, which they do not round.
    """
    data = shifted(n)
    true, row = median * np.exp(data["y"] / 3 - 0.25), np.arange(n)
    step, is_raised = np.where(row % 3, 1, 5), (true < minimum) & (row % 10 < 7)
    both = true, (step * rounding(true / step)).clip(1)
    return [data.assign(y=np.log(each.mask(is_raised, minimum))) for each in both]


def before_and_after(samples, tau=TAUS):
    return [qr.rq_unconditional("y ~ x + d", data, tau) for data in samples]


@pytest.mark.parametrize("median", [8, 13, 20])
def test_intervals_of_heaped_wages_hold_the_effects_before_rounding(median):
    exact, heaped = before_and_after(wages(40_000, median))
    assert (abs(heaped.params - exact.params) < 1.96 * heaped.bse)[1:].all(axis=None)
    assert "before rounding" in str(heaped.summary())
    assert "rounding" not in str(exact.summary())


def test_heaps_that_grids_explain_cost_little_precision():
    exact, heaped = before_and_after(wages(3000, 20))
    # Each error depends on a kernel estimate, and on a guess at its bias.
    assert_allclose(heaped.bse[1:], exact.bse[1:], rtol=0.25)
    assert_allclose(heaped.quantile, exact.quantile, atol=0.02)


@pytest.mark.parametrize(
    ("rounding", "way"),
    [(np.floor, "downwards"), (np.ceil, "upwards"), (np.round, "to the nearest")],
)
def test_the_direction_of_the_rounding_is_found(rounding, way):
    exact, heaped = before_and_after(wages(6000, 15, rounding=rounding))
    assert f"taken to be {way}" in str(heaped.summary())
    assert (abs(heaped.params - exact.params) < 1.96 * heaped.bse)[1:].all(axis=None)
    # The wrong direction would move the median by 0.07.
    assert_allclose(heaped.quantile, exact.quantile, atol=0.025)


@pytest.mark.parametrize("cause", ["x", "-x", "y", "-y"])
def test_who_rounds_coarsely_is_not_taken_for_a_direction(cause):
    data = wages(6000, 15)[0]
    chance = 0.1 + 0.4 * data.eval(cause).rank(pct=True)
    step = np.where(np.random.default_rng(1).uniform(size=6000) < chance, 5, 1)
    data["y"] = np.log((step * np.round(np.exp(data["y"]) / step)).clip(1))
    assert "to the nearest" in str(qr.rq_unconditional("y ~ x + d", data).summary())


@pytest.mark.parametrize(
    ("median", "minimum", "n"),
    [(16, 10, 1600), (17, 10, 1700), (18, 10, 1600), (16, 10, 2100), (25, 15, 2000)],
)
def test_a_round_minimum_wage_does_not_pass_for_rounding(median, minimum, n):
    # The minimum is also where a third of the wages near it are rounded to.
    exact, heaped = wages(n, median, minimum)
    assert exact["y"].quantile([0.08, 0.12]).eq(np.log(minimum)).all()
    # So the quantile lies well inside the spike, where no covariate moves it.
    interval = qr.rq_unconditional("y ~ x + d", heaped, 0.1).conf_int()[1:]
    assert (interval["lower"] < 0).all() and (interval["upper"] > 0).all()


def test_a_minimum_wage_among_heaps_stays_a_spike():
    with pytest.warns(qr.QrlibWarning, match=r"tau = 0\.1 are zero") as warned:
        exact, heaped = before_and_after(wages(5000, 13, 7.25), [0.1, 0.3, 0.5])
    assert len(warned) == 2 and heaped.quantile[0.1] == np.log(7.25)
    with pytest.warns(qr.QrlibWarning, match="spike"):
        misses = abs(heaped.params - exact.params) / heaped.bse
    assert (misses.iloc[1:, 1:] < 1.96).all(axis=None)


def test_a_minimum_wage_that_hides_in_a_heap_widens_the_intervals_near_it():
    exact, heaped = before_and_after(wages(10_000, 30, 15))
    assert (abs(heaped.params - exact.params) < 1.96 * heaped.bse)[1:].all(axis=None)
    assert "tied at tau = 0.1" in str(heaped.summary())


def test_heaps_on_no_grid_are_bridged_and_allowed_for():
    before = wages(10_000, 20)[0]
    edges = np.array([0, 5, 7.5, 10, 12.5, 15, 20, 25, 30, 40, 50, 75, 100, 200])
    middles = np.log(edges[1:] + edges[:-1]) - np.log(2)
    after = before.assign(y=middles[edges[1:-1].searchsorted(np.exp(before["y"]))])
    exact, heaped = before_and_after([before, after])
    assert (abs(heaped.params - exact.params) < 1.96 * heaped.bse)[1:].all(axis=None)
    text = str(heaped.summary())
    assert "allow for its rounding" in text and "before rounding" not in text


@pytest.mark.parametrize("scale", [np.log, np.positive])
def test_real_heaps_are_undone_alike_in_any_order_and_units(scale):
    men = qr.load_dataset("south_wages").assign(w=[1, 2, 3] * 2920)
    men["y"] = scale(men["wage"])
    other = men.sample(frac=1, random_state=0).eval("y = 1e-9 * (y + 77.7)")
    other = other.assign(experience=other["experience"] + 1e6, w=other["w"] / 7)
    fit, moved, copied = (
        qr.rq_unconditional("y ~ education + experience", data, TAUS, weights=weights)
        for data, weights in [
            (men, "w"),
            (other, "w"),
            (men.loc[men.index.repeat(men["w"])], None),
        ]
    )
    assert "before rounding" in str(fit.summary())
    assert_allclose(1e9 * moved.params[1:], fit.params[1:], rtol=1e-7)
    # Copies are placed one by one, and get a narrower kernel.
    assert (abs(copied.params - fit.params) < fit.bse)[1:].all(axis=None)


def test_a_fit_to_heaps_is_stored_without_its_rows(tmp_path):
    fit = qr.rq_unconditional("y ~ x + d", wages(20_000, 13)[1], TAUS)
    fit.save(tmp_path / "fit")
    assert repr(qr.load(tmp_path / "fit").summary()) == repr(fit.summary())
    assert (tmp_path / "fit").stat().st_size < 20_000


def test_intervals_of_a_heaped_gap_hold_the_gap_before_rounding():
    before, after = wages(10_000, 8)  # too coarse to be undone in the poorer group
    exact = qr.decompose("y ~ x", before, TAUS, group="d")
    with pytest.warns(qr.QrlibWarning, match="does not give back"):
        heaped = qr.decompose("y ~ x", after, TAUS, group="d")
    assert (abs(heaped.params - exact.params) < 1.96 * heaped.bse).all(axis=None)


def test_each_group_of_a_gap_may_round_in_its_own_way():
    before = wages(6000, 20)[0]
    step = np.where(before["d"], 5, 3.7)  # as when prices have risen between surveys
    after = before.assign(y=np.log(step * (np.exp(before["y"]) / step).round().clip(1)))
    exact, heaped = (qr.decompose("y ~ x", d, TAUS, group="d") for d in (before, after))
    assert (abs(heaped.params - exact.params) < exact.bse).all(axis=None)
    assert "before rounding" in str(heaped.summary())


def test_two_groups_share_a_direction_unless_they_clearly_differ():
    for n in 1200, 1400:  # one group alone would find a direction, and the other none
        rounded = wages(n, 20, rounding=np.floor)[1].eval("x = x - d")
        summary = qr.decompose("y ~ x", rounded, group="d").summary()
        assert "otherwise" not in str(summary)
    (before, down), nearest = wages(12_000, 20, rounding=np.floor), wages(12_000, 20)[1]
    after = down.where(down["d"] == 0, nearest)
    exact, heaped = (qr.decompose("y ~ x", d, TAUS, group="d") for d in (before, after))
    assert "downwards in the reference group" in str(heaped.summary())
    assert (abs(heaped.params - exact.params) < 1.96 * heaped.bse).all(axis=None)


def test_a_quantile_in_a_spike_does_not_move():
    data = shifted(2000).assign(y=lambda d: d["y"].clip(0))
    with pytest.warns(qr.QrlibWarning, match=r"tau = 0\.1 are zero"):
        fit = qr.rq_unconditional("y ~ x", data, [0.1, 0.8])
    assert fit.params[0.1].tolist() == [0, 0]
    with pytest.warns(qr.QrlibWarning, match="spike"):
        assert fit.bse.loc["x"].isna().tolist() == [True, False]


def test_an_unconditional_fit_refuses_what_it_cannot_give():
    with pytest.raises(qr.InputError, match="needs an intercept"):
        qr.rq_unconditional("rent ~ 0 + area", FLATS)
    with pytest.raises(qr.InputError, match="a row's distribution"):
        qr.rq_unconditional(MODEL, FLATS, TAUS).cdf(at=500)
    with pytest.raises(qr.InputError, match="cannot be scored"):
        qr.rq_unconditional(MODEL, FLATS, TAUS).score(FLATS)


def test_the_band_at_an_absorbed_level_is_that_of_the_fit_with_dummies():
    ours, dummies = (
        qr.rq_unconditional(formula, FLATS, TAUS).confidence_band(FLATS[:9])
        for formula in ("rent ~ area | location", "rent ~ area + location")
    )
    assert_allclose(ours, dummies, rtol=1e-3)  # the leverages differ a little


@pytest.fixture(scope="module")
def gap():
    return qr.decompose(MODEL, FLATS, TAUS, group="better", weights="w")


def test_the_counterfactual_is_that_of_the_definition_in_r(gap):
    # Where several fits are equally good at a level of the grid, R may take another.
    assert_allclose(gap.quantiles.iloc[:, :3], R["quantiles"], rtol=2e-4)
    assert_allclose(gap.total, gap.composition + gap.structure)


def test_a_gap_ignores_order_and_repeats_and_follows_units(gap):
    rows = FLATS.loc[FLATS.index.repeat(FLATS["w"])].sample(frac=1, random_state=0)
    rows = rows.assign(rent=1e-9 * rows["rent"], yearc=1e6 + rows["yearc"])
    other = qr.decompose(MODEL, rows, TAUS, group="better")
    assert_allclose(1e9 * other.params, gap.params, rtol=1e-6)
    # Copies in one cluster are as precise as a weight; only the densities differ.
    copies = other.summary(cluster=rows.index).table["std_error"]
    assert_allclose(1e9 * copies, gap.summary().table["std_error"], rtol=0.2)


def test_a_known_gap_is_split_rightly_and_lies_in_the_bands():
    gap = qr.decompose("y ~ x", shifted(3000), group="d")
    band, pointwise = gap.uniform_band(), gap.conf_int().swaplevel()
    for part, truth in {"total": 1.5, "composition": 1, "structure": 0.5}.items():
        assert band.loc[part, "lower"].max() < truth < band.loc[part, "upper"].min()
    assert (band["upper"] > pointwise["upper"].reindex(band.index)).all()
    # Two samples of 1,500, each with a standard deviation of the root of 2.
    needed = np.sqrt(np.pi / 2 * 2 * 2 / 1500)
    assert gap.bse.loc["total", 0.5] == pytest.approx(needed, rel=0.15)
    axes = gap.plot(ax=Figure().subplots(1, 3))
    assert_allclose(axes[1].lines[0].get_ydata(), gap.composition)


def test_the_bootstrap_of_a_gap_is_a_refit(monkeypatch):
    counts = np.tile(FLATS["w"].to_numpy(np.uint8), (2, 1))
    monkeypatch.setattr(
        "qrlib.inference.resampling.Resampler.counts", lambda *_: counts
    )
    draws = qr.decompose(MODEL, FLATS, TAUS, group="better").summary(n_boot=2).draws
    want = np.diff(R["quantiles"])[:, 0]
    assert_allclose(draws.xs("composition", axis=1, level=1).iloc[0], want, atol=0.2)


def test_the_reference_is_the_first_category_unless_named():
    data = shifted(2000).assign(g=lambda d: pd.Categorical(d["d"], [7, 1, 0]))
    first = qr.decompose("y ~ x", data, 0.5, group="g")
    named = qr.decompose("y ~ x", data, 0.5, group="g", reference=0)
    assert named.total == pytest.approx(-first.total) and named.total > 1


def test_heaps_and_indicators_still_give_a_smooth_gap():
    data = shifted(8000).assign(y=lambda d: d["y"].round(), high=lambda d: d["x"] > 0.5)
    # Sample quantiles would differ by 1 or 2. The error is about 0.05.
    assert_allclose(qr.decompose("y ~ high", data, group="d").total, 1.5, atol=0.15)


def test_a_lack_of_common_support_is_measured_named_or_refused():
    data = shifted(1000)
    cut = data.query("d == 1 or x < 1.5")
    with pytest.warns(qr.QrlibWarning, match="counterfactual extrapolates"):
        gap = qr.decompose("y ~ x", cut, 0.5, group="d")
    assert gap.outside[cut["x"] > 1.5].all()
    assert gap.share_outside == pytest.approx(0.31, abs=0.05)  # P(Z > 0.5)
    assert "extrapolates" in repr(gap) and "extrapolates" in repr(gap.summary())
    with pytest.raises(qr.InputError, match="lack common support"):
        qr.decompose("y ~ x", data.query("d == 1 or x < 0"), group="d")
    data["job"] = np.where((data["d"] == 1) & (data.index % 30 == 0), "pilot", "clerk")
    with pytest.raises(qr.InputError, match=r"d = 0, 'job\[T.pilot\]' is constant"):
        qr.decompose("y ~ x + job", data, group="d")
    assert qr.decompose("y ~ x + job", data, 0.5, group="d", reference=1).total < 0


def test_a_formula_that_misses_a_group_s_quantiles_is_named():
    data = shifted(4000).assign(y=lambda d: 10 * d["x"].abs() ** 0.1 * np.sign(d["x"]))
    with pytest.warns(qr.QrlibWarning, match="does not give back the quantiles"):
        qr.decompose("y ~ x", data, group="d")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (MODEL, {"group": "location"}, "two labels, but has 3"),
        (MODEL + " + better", {}, "Leave better out"),
        (MODEL, {"reference": "top"}, "reference must be one of"),
        (MODEL, {"tau": 0.999}, "levels from 0.02 to 0.98"),
        (MODEL, {"group": np.arange(1000) < 9}, "Too few observations: 9"),
        (MODEL + " + I(2 * area)", {}, "collinear"),
    ],
)
def test_bad_input_to_decompose_is_named(formula, options, message):
    with pytest.raises(qr.InputError, match=message):
        qr.decompose(formula, FLATS, **{"group": "better"} | options)


def test_a_gap_is_stored_without_its_rows(gap, tmp_path):
    gap.save(tmp_path / "gap", cluster="district")
    loaded = qr.load(tmp_path / "gap")
    assert repr(loaded) == repr(gap)
    assert repr(loaded.summary()) == repr(gap.summary(cluster="district"))
    assert_allclose(loaded.quantiles, gap.quantiles)
    assert len(loaded.plot(ax=Figure().subplots(1, 3))) == 3
    with pytest.raises(qr.InputError, match="says nothing of a single row"):
        loaded.predict(FLATS)
    with pytest.raises(qr.InputError, match="stored fit"):
        loaded.outside.sum()


def test_the_first_stored_gap_still_opens():
    stored = qr.load(TESTS / "stored" / "other" / "decomposition.1.qr")
    fresh = qr.decompose("y ~ poly(x, 2) + z", sample(400), 0.5, group="g")
    assert_allclose(stored.summary().table["estimate"], fresh.params, atol=1e-6)

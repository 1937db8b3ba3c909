"""The least-squares column, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import qrlib as qr
from tests.models.families import sample

FORMULA = "y ~ x + z + g"


def ols(fit, **options):
    column = qr.table(fit, ols=True, **options).to_frame().iloc[:-1, 0]
    assert column.name[1] == "OLS"
    return column.unstack()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, "HC1"),
        ({"se": "ker", "level": 0.8}, "HC1"),
        ({"cluster": "site"}, "cluster"),
        ({"se": "iid"}, "nonrobust"),
        ({"se": "rank", "iid": True}, "nonrobust"),
    ],
)
def test_it_has_the_rows_weights_and_errors_of_the_fit(weights, options, kind):
    data = sample(300)
    data["w"] = (data["w"] > 0) * (1 + data["w"] / 10)
    data.loc[data.index[:9], "z"] = np.nan
    with pytest.warns(qr.QrlibWarning):
        fit = qr.rq(FORMULA, data, weights=weights)
    used = data.dropna().query("w > 0") if weights else data.dropna()
    expected = smf.wls(FORMULA, used, weights=used["w"] if weights else 1.0).fit(
        cov_type=kind,
        cov_kwds={"groups": used["site"]} if kind == "cluster" else None,
        use_t=True,
    )
    bounds = expected.conf_int(1 - options.get("level", 0.95))
    found = ols(fit, **options).loc[expected.params.index]
    assert_allclose(
        found[["estimate", "std_error", "p_value", "lower", "upper"]],
        np.column_stack([expected.params, expected.bse, expected.pvalues, bounds]),
        rtol=1e-8,
    )


def test_two_ways_add_their_variances_less_the_overlap():
    rng = np.random.default_rng(0)
    firm, year = rng.integers(0, 30, (2, 1500))
    x, noise = rng.normal(size=(2, 30))[:, firm] + rng.normal(size=(2, 30))[:, year]
    data = pd.DataFrame({"x": x, "y": x + noise, "firm": firm, "year": year})
    expected = smf.ols("y ~ x", data).fit(
        cov_type="cluster", cov_kwds={"groups": np.column_stack([firm, year])}
    )
    found = ols(qr.rq("y ~ x", data), cluster=["firm", "year"])
    assert_allclose(found["std_error"], expected.bse)


def test_the_bootstrap_agrees_with_the_sandwich_and_blocks_see_dependence():
    fit = qr.rq(FORMULA, sample(400), weights="w")
    assert_allclose(ols(fit, n_boot=500)["std_error"], ols(fit)["std_error"], rtol=0.12)
    noise = np.random.default_rng(0).normal(size=609)
    series = qr.rq("y ~ 1", {"y": np.convolve(noise, np.ones(10), "valid")})
    ratio = ols(series, block=40, n_boot=200)["std_error"] / ols(series)["std_error"]
    assert ratio.item() == pytest.approx(10**0.5, rel=0.3)


@pytest.mark.filterwarnings("ignore::qrlib.QrlibWarning")
def test_effects_of_the_clusters_themselves_get_no_errors():
    data = sample(3000).assign(site=np.arange(3000) % 150)
    formula = "y ~ x + C(site)"
    expected = smf.ols(formula, data).fit(
        cov_type="cluster", cov_kwds={"groups": data["site"]}
    )
    errors = ols(qr.rq(formula, data), cluster="site")["std_error"].dropna()
    assert errors.to_dict() == pytest.approx({"x": expected.bse["x"]})


def test_offsets_change_nothing():
    data = sample()
    moved = data.assign(x=data["x"] + 1e8, y=data["y"] + 1e8)
    near, far = (ols(qr.rq(FORMULA, each)).loc["x"] for each in (data, moved))
    assert_allclose(
        far[["estimate", "std_error"]], near[["estimate", "std_error"]], 1e-5
    )


def test_only_fits_of_the_same_rows_share_a_column():
    data = sample()
    fits = [qr.rq(FORMULA, data, tau) for tau in (0.4, 0.6)] + [
        qr.rq(FORMULA, data[9:])
    ]
    cells = qr.table(*fits, ols=True).cells
    heads = cells.columns.get_level_values(1).tolist()
    assert heads == ["OLS", "τ = 0.4", "τ = 0.6", "OLS", "τ = 0.5"]
    assert cells.loc["Observations"].tolist() == ["151"] * 3 + ["142"] * 2

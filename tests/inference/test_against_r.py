"""Parity with quantreg 6.1, whose results reference/inference.R stored."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qrlib as qr

CASES = json.loads((Path(__file__).parents[1] / "reference/inference.json").read_text())
RTOL = 1e-4
# Here the optimum of a step on the way is not unique, and R takes another.
NOT_UNIQUE = {
    ("barro", False, "iid"): 0.1,  # the median regression of residuals on their rank
    ("engel", True, "rank"): 0.75,  # which of three identical rows leaves the fit
}


@pytest.fixture(
    params=CASES, ids=lambda c: c["data"] + "-weighted" * c["weighted"], scope="module"
)
def case(request):
    case = request.param
    data = qr.load_dataset(case["data"])
    weights = 1 + np.arange(len(data)) % 7 / 3 if case["weighted"] else None

    def fit(formula=case["formula"], tau=case["taus"]):
        return qr.rq(formula, data, tau, weights=weights)

    return case | {"fit": fit}


def stored(case, key):
    return np.array([level[key] for level in case["levels"]])


def compare(case, key, table):
    expected = stored(case, key)
    unique = np.array(case["taus"]) != NOT_UNIQUE.get(
        (case["data"], case["weighted"], key)
    )
    found = table.to_numpy().reshape(expected.shape)
    assert_allclose(found[unique], expected[unique], rtol=RTOL)


@pytest.mark.parametrize("se", ["nid", "ker", "iid"])
def test_standard_errors_match(case, se):
    compare(case, se, case["fit"]().summary(se).table["std_error"])


def test_p_values_match(case):
    # R computes 1 - cdf, which is 0 below 1e-16; a small t error is magnified.
    found = case["fit"]().summary("nid").table["p_value"]
    assert_allclose(found, stored(case, "p_value").ravel(), rtol=1e-2, atol=1e-14)


@pytest.mark.parametrize("iid", [True, False])
def test_rank_intervals_match(case, iid):
    bounds = case["fit"]().conf_int(0.9, se="rank", iid=iid)
    compare(case, "rank_iid" if iid else "rank", bounds)


def test_equal_slopes_test_matches(case):
    test, expected = qr.anova(case["fit"](), se="nid"), case["equal_slopes"]
    assert (test.df_num, test.df_denom) == (expected["ndf"], expected["ddf"])
    assert test.statistic == pytest.approx(expected["Tn"], rel=RTOL)
    assert test.pvalue == pytest.approx(expected["pvalue"], rel=1e-3, abs=1e-14)


def test_nested_models_test_matches(case):
    for tau, expected in zip(case["taus"], stored(case, "nested"), strict=True):
        test = qr.anova(
            case["fit"](case["smaller"], tau), case["fit"](tau=tau), se="nid"
        )
        assert (test.df_num, test.df_denom) == (expected["ndf"], expected["ddf"])
        assert test.statistic == pytest.approx(expected["Tn"], rel=RTOL)
        assert test.pvalue == pytest.approx(expected["pvalue"], rel=1e-3, abs=1e-14)


@pytest.mark.parametrize("case", [c for c in CASES if not c["weighted"]], indirect=True)
def test_measures_of_fit_match(case):
    # With weights, R computes these from the unweighted loss.
    for name in ("llf", "aic", "sic", "r1"):
        assert_allclose(getattr(case["fit"](), name), stored(case, name), rtol=1e-8)

"""The warning for a level beyond the data."""

from functools import partial

import numpy as np
import pytest

import qrlib as qr
from tests.models.families import sample

pytestmark = pytest.mark.filterwarnings("error")

DATA = sample().assign(seen=True)
KERNEL = np.exp(-0.5 * ((DATA["x"] - 1.5) / 0.06) ** 2)


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (qr.rq, "y ~ x | g"),
        (partial(qr.rq, lasso=1), "y ~ x"),
        (partial(qr.rq, noncrossing=True), "y ~ x"),
        (qr.rqss, "y ~ qss(x, lam=1)"),
        (qr.qlm, "y ~ x"),
        (qr.rq_panel, "y ~ z | site"),
        (partial(qr.rq_panel, method="cre"), "y ~ x | site"),
        (qr.rq_iv, "y ~ x + [z ~ nudge]"),
        (qr.rq_unconditional, "y ~ x"),
        (partial(qr.crq, event="seen"), "y ~ x"),
    ],
)
def test_every_model_warns_once(model, formula):
    with pytest.warns(qr.QrlibWarning) as caught:
        model(formula, DATA, [0.004, 0.5])
    found = [w for w in caught if "0.004 lies beyond what 151 rows" in str(w.message)]
    assert [w.filename for w in found] == [__file__]


@pytest.mark.parametrize("unit", [1e-200, 1, 1e6])
def test_a_narrow_kernel_leaves_too_few_rows(unit):
    with pytest.warns(qr.QrlibWarning, match=r"0\.99 lies beyond.*by their weights"):
        fit = qr.rq("y ~ 1", DATA, [0.8, 0.99], weights=unit * KERNEL)
    assert fit.params[0.99].item() >= DATA["y"][KERNEL > 0.1].max()
    with pytest.warns(qr.QrlibWarning, match="by their weights"):
        qr.QuantileRegressor(0.99).fit(DATA[["z"]], DATA["y"], unit * KERNEL)


def test_a_table_of_frequencies_warns_only_at_its_last_value():
    table = {"y": [0, 1, 2, 3], "count": [9000, 900, 95, 5]}
    assert qr.rq("y ~ 1", table, 0.999, weights="count").params.item() == 2
    with pytest.warns(qr.QrlibWarning, match="traces the edge"):
        qr.rq("y ~ 1", table, 0.9999, weights="count")


def test_a_few_heavy_rows_do_not_hide_a_tail_that_the_others_show():
    weights = np.where(DATA["y"].rank().between(70, 79), 9.5, 1.5)
    assert weights.sum() ** 2 / (weights @ weights) < 100
    qr.rq("y ~ 1", DATA, 0.99, weights=weights)

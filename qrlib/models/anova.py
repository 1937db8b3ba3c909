"""Wald tests: of equal slopes across levels, and of a smaller model in a larger."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg
from scipy.special import fdtrc

from qrlib.errors import InputError, shorten
from qrlib.inference.sample import Sample
from qrlib.matrices import to_dense
from qrlib.models.fit import QuantileFit
from qrlib.models.fit.intervals import inference
from qrlib.models.summary import format_p_value
from qrlib.validation import Floats


@dataclass(frozen=True, repr=False)
class WaldTest:
    """The result of `anova`.

    Attributes
    ----------
    null : str
        The hypothesis tested, in words.
    statistic, pvalue : float
        The F statistic, which is the Wald statistic over `df_num`, and its p-value.
    df_num, df_denom : int
        The degrees of freedom of the F distribution.
    method : str
        How the covariance was estimated.
    """

    null: str
    statistic: float
    pvalue: float
    df_num: int
    df_denom: int
    method: str

    def __repr__(self) -> str:
        p = format_p_value(self.pvalue)
        return (
            f"Wald test; covariance: {self.method}\n"
            f"Null hypothesis: {self.null}\n"
            f"F({self.df_num}, {self.df_denom}) = {self.statistic:.4g}, "
            + (f"p < {p[1:]}" if p.startswith("<") else f"p = {p}")
        )


def anova(
    fit: QuantileFit,
    other: QuantileFit | None = None,
    *,
    se: str | None = None,
    **options: Any,
) -> WaldTest:
    """Test that slopes are equal across levels, or that a smaller model suffices.

    Parameters
    ----------
    fit : a fit from `rq`
        Alone, it needs two or more levels, and the null hypothesis is that only
        the intercept differs between them.
    other : a fit from `rq`, optional
        A fit to the same rows at the same levels. One of the two must be a special
        case of the other, and the null hypothesis is that it holds at every level.
    se : str, optional
        How to estimate the covariance. The default is ``"nid"``, as in R. In small
        samples and tails it rejects too often, and ``"score"`` is the safer choice.
    **options
        ``cluster``, ``block`` and the other options of ``summary``.

    Examples
    --------
    >>> import qrlib as qr
    >>> fit = qr.rq("foodexp ~ income", qr.load_dataset("engel"), [0.25, 0.5, 0.75])
    >>> round(qr.anova(fit).statistic, 2)
    15.56
    """
    for given in (fit, fit if other is None else other):
        if not isinstance(given, QuantileFit):
            raise InputError(
                "anova needs fits from rq without lasso or noncrossing, but got a "
                f"{type(given).__name__}."
            )
    if other is None:
        null, between, within = _equal_slopes(fit)
    else:
        small, fit = sorted((fit, other), key=lambda model: len(model.coef))
        null, between, within = _nested(small, fit)

    if se == "rank":
        raise InputError(
            "se='rank' gives intervals but no covariance to test with. Use se='score'."
        )
    if (
        se is None
        and type(fit).__name__ == "RqFit"
        and not options.keys() & {"block", "n_boot"}
    ):
        se = "nid"
    found = inference(fit, {"se": se, **options})
    method = found.method
    if found.withheld[within.any(axis=0)].any():
        raise InputError("Cannot test that " + " ".join([f"{null}.", *found.problems]))
    df_num = len(between) * len(within)
    statistic = found.uncertainty.wald(fit.coef, between, within) / df_num
    # A covariance made from k clusters or draws has rank k - 1 at most.
    too_many = (method.cluster is not None and df_num > found.uncertainty.df) or (
        method.se == "boot" and df_num >= method.n_boot
    )
    if too_many or np.isnan(statistic):
        raise InputError(
            f"Cannot test {df_num} restrictions at once: their covariance from "
            f"{method} is singular. Use fewer levels, or more clusters or draws."
        )
    df_denom = int(found.uncertainty.df)
    if method.cluster is not None:
        # Hotelling's form, since the covariance rests on few clusters' totals.
        statistic *= (df_denom - df_num + 1) / df_denom
        df_denom -= df_num - 1
    elif other is None:
        df_denom = fit.nobs * len(fit.taus) - df_num
    pvalue = float(fdtrc(df_num, df_denom, statistic))
    return WaldTest(null, statistic, pvalue, df_num, df_denom, str(method))


def _equal_slopes(fit: QuantileFit) -> tuple[str, Floats, Floats]:
    """Return the null hypothesis, and its combinations of levels and of terms."""
    p, m = fit.coef.shape
    if m < 2:
        raise InputError(
            "To compare slopes, anova needs a fit at two or more levels, such as "
            "tau=[0.25, 0.75]. To compare models, pass two fits."
        )
    if not fit.design.intercept or p < 2:
        raise InputError(
            "To compare slopes, anova needs an intercept and at least one slope, but "
            f"got {fit.design.formula!r}."
        )
    null = f"the slopes are equal at tau = {_levels(fit)}"
    return null, np.diff(np.eye(m), axis=0), np.eye(p)[1:]


def _nested(small: QuantileFit, large: QuantileFit) -> tuple[str, Floats, Floats]:
    """Return the null hypothesis, and its combinations of levels and of terms."""
    if set(small.taus) != set(large.taus):
        raise InputError(
            f"The fits are at different levels: {_levels(small)} and {_levels(large)}. "
            "To compare slopes across levels, pass one fit with a list of tau."
        )
    a, b = small.design, large.design
    if type(small) is not type(large) or any(
        not np.array_equal(a.extra[name], b.extra[name]) for name in a.extra
    ):
        raise InputError(
            "The fits must both come from rq, or both from crq with the same event."
        )
    if not (np.array_equal(a.y, b.y) and np.array_equal(a.weights, b.weights)):  # type: ignore[arg-type]
        raise InputError(
            "The fits must share their rows, response and weights, but do not "
            f"({small.nobs:,} and {large.nobs:,} observations). If values are "
            "missing, drop those rows before fitting either model."
        )
    within = _restrictions(small, large) if len(small.coef) < len(large.coef) else None
    if within is None:
        raise InputError(
            f"The models are not nested: {a.formula!r} is not a smaller special case "
            f"of {b.formula!r}. Compare their aic or sic instead."
        )
    null = f"{b.formula} reduces to {a.formula} at tau = {_levels(large)}"
    return null, np.eye(len(large.taus)), within


def _restrictions(small: QuantileFit, large: QuantileFit) -> Floats | None:
    """Return the combinations of `large`'s coefficients that `small` sets to zero.

    The models are compared by their columns, not their names, so a line is nested
    in a spline. The result is None if `small` is not a special case of `large`.
    """
    inner, outer = (Sample(*fit.design.weighted_rows()) for fit in (small, large))
    shared = [
        large.design.columns.index(c)
        for c in small.design.columns
        if c in large.design.columns
    ]
    if len(shared) == inner.p and not abs(outer.X[:, shared] - inner.X).max():
        return np.delete(np.eye(outer.p), shared, axis=0)
    overlap = outer.Z.T @ inner.Z
    overlap = to_dense(overlap)
    embedding = outer.gram_inverse @ overlap
    lengths = np.diag(inner.gram(np.ones(inner.n)))
    if np.abs(lengths - np.vecdot(overlap.T, embedding.T)).max() > 1e-6:
        return None
    return np.linalg.solve(outer.transform.T, linalg.null_space(embedding.T)).T


def _levels(fit: QuantileFit) -> str:
    return shorten([f"{tau:g}" for tau in fit.taus], 9)

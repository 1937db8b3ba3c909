"""Quantile regression for short panels: many units, each seen a few times."""

from typing import Literal

from numpy.typing import ArrayLike

from qrlib.design import Table, build_design
from qrlib.errors import InputError
from qrlib.models.fit.edge import warn_if_at_edge
from qrlib.models.fit.periods import find_periods
from qrlib.models.panel.correlated import CreFit, fit_correlated
from qrlib.models.panel.fit import PanelFit, fit_moments
from qrlib.validation import PerRow, validate_flag, validate_taus

__all__ = ["CreFit", "PanelFit", "rq_panel"]


def rq_panel(
    formula: str,
    data: Table,
    tau: ArrayLike = 0.5,
    *,
    method: Literal["moments", "cre"] = "moments",
    weights: PerRow | None = None,
    correct_bias: bool = True,
    time: PerRow | None = None,
) -> PanelFit | CreFit:
    """Return a quantile regression that allows for each unit's own lasting traits.

    With few rows a unit, `rq` with a dummy for each is biased. Both methods here avoid
    that, at the price of an assumption. Their intervals are clustered by unit.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x | unit"`` or ``"y ~ x | unit + year"``. The unit comes first.
    data : DataFrame or dict
        A row for each unit and period, in any order. The panel need not be balanced.
    tau : float or sequence of float
        Quantile levels, strictly between 0 and 1.
    method : {"moments", "cre"}
        ``"moments"`` is Machado and Santos Silva's estimator. The covariates and the
        effects may move the response's location and scale, but not its shape.
        ``"cre"`` fits correlated random effects: `rq` with each unit's means of the
        covariates in place of its effect. It works from two rows a unit, but its
        quantiles are among units with like means, and not within one unit.
    weights : str or array_like, optional
        A column's name, or a number for each row, by which it counts in the fit.
    correct_bias : bool
        Whether ``"moments"`` removes its bias by a half-panel jackknife. Units with
        fewer than four rows then count for the location alone.
    time : str or array_like, optional
        Each row's period, by which that correction allows for errors that persist. By
        default it is the column of `data` with the fewest values that tells a unit's
        rows apart, which the summary names. If there is none, the intervals alone
        allow for persistence, in the order of the rows.

    Returns
    -------
    PanelFit or CreFit

    Examples
    --------
    >>> import qrlib as qr
    >>> men = qr.load_dataset("union_wages")
    >>> fit = qr.rq_panel("log_wage ~ union | person + year", men, [0.1, 0.9])
    >>> fit.params.loc["union"].round(2).to_dict()
    {0.1: 0.09, 0.9: 0.08}
    """
    validate_taus(tau)
    correct_bias = validate_flag(correct_bias, "correct_bias")
    if method not in ("moments", "cre"):
        raise InputError(f"method must be 'moments' or 'cre', but got {method!r}.")
    if method == "cre" and (time is not None or not correct_bias):
        raise InputError("time and correct_bias go with method='moments'.")
    if time is not None and not correct_bias:
        raise InputError("time serves the correction of bias alone. Leave it out.")
    design = build_design(formula, data, weights=weights, absorb=True)
    if not design.absorbed:
        raise InputError(
            f"rq_panel needs the column of units after a |, as in '{formula} | unit'."
        )
    if method == "cre":
        return warn_if_at_edge(fit_correlated(design, tau))
    periods = find_periods(design, time) if correct_bias else None
    return warn_if_at_edge(fit_moments(design, tau, correct_bias, periods))

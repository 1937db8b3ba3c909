"""Quantile regression for a right-censored response."""

from math import floor

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qrlib.design import Design, Table, build_design
from qrlib.errors import InputError, listing, shorten
from qrlib.matrices import to_dense
from qrlib.models.crq.fit import CrqFit
from qrlib.models.crq.solver import HAIR, CensoredFits, CensoredProblem
from qrlib.validation import Floats, Mask, PerRow, validate_taus

__all__ = ["CrqFit", "crq"]


def crq(
    formula: str,
    data: Table,
    tau: ArrayLike = 0.5,
    *,
    event: PerRow,
    weights: PerRow | None = None,
) -> CrqFit:
    """Return linear quantiles of a time that is right-censored for some rows.

    The method is Peng and Huang's, followed exactly instead of on a grid. With one
    factor as the only covariate it gives Kaplan and Meier's quantiles, and with no
    censoring those of `rq`. Given the covariates, when a row is censored must say
    nothing about its time, and the formula must hold at lower levels too.

    Parameters
    ----------
    formula : str
        Such as ``"log(time) ~ treated + age"``. It needs its intercept, and any
        transformation of the time must be increasing.
    data : DataFrame or dict
        Rows with a missing value are left out with a warning.
    tau : float or sequence of float
        Quantile levels, strictly between 0 and 1.
    event : str or array_like
        A column's name, or a value for each row: 1 or True if the event was seen,
        0 or False if the response is only a lower bound.
    weights : str or array_like, optional
        A column's name, or a number for each row. A weight of 2 gives the fit of
        that row entered twice.

    Returns
    -------
    CrqFit

    Raises
    ------
    InputError
        If the censoring leaves a level unidentified. The message gives the highest
        level that can be estimated.

    Examples
    --------
    >>> import qrlib as qr
    >>> uis = qr.load_dataset("uis")
    >>> fit = qr.crq("time ~ long_treatment", uis, 0.5, event="relapsed")
    >>> fit.predict({"long_treatment": [0, 1]}).round(1).tolist()
    [142.0, 200.0]
    """
    taus = validate_taus(tau)
    if event is None:
        raise InputError("event must say which rows are censored. If none is, use rq.")
    design = build_design(formula, data, weights=weights, extra={"event": event})
    design.require_enough_rows()
    name = event if isinstance(event, str) else "event"
    seen = _as_events(design.extra["event"][design.counted], name)
    X, y, counts = design.weighted_rows()
    with design.naming_collinear():
        problem = CensoredProblem(
            to_dense(X), y, seen, None if weights is None else counts
        )
    fits = problem.follow(np.sort(taus))
    if fits.ray is not None:
        raise InputError(_unidentified(design, problem, taus, fits))
    bases = fits.bases[taus.argsort().argsort()]
    resid = np.column_stack([problem.resid(basis) for basis in bases])
    return CrqFit(design, tau, problem.params(bases).T, resid, problem)


def _as_events(values: np.ndarray, name: str) -> Mask:
    """Return True where the event was seen, or raise if that is not clear."""
    column = pd.Series(values)
    if not column.isin([0, 1]).all():
        found = column.unique().tolist()
        raise InputError(
            f"{name!r} must be 1 or True where the event was seen and 0 or False where "
            f"the time is censored, but holds {listing(found, 4)}. Pass a comparison, "
            "such as event=data['status'] == 2."
        )
    event = column.to_numpy(dtype=bool)
    if not event.any():
        raise InputError(
            f"{name!r} marks every row as censored, so no quantile is identified. It "
            "must be 1 or True where the event was seen."
        )
    return event


def _unidentified(
    design: Design, data: CensoredProblem, taus: Floats, fits: CensoredFits
) -> str:
    """Say which levels the censoring hides, and which coefficients come loose."""
    assert fits.ray is not None
    moves = np.abs(data.problem.design.to_original(fits.ray))
    moves *= np.abs(design.X).max(axis=0)
    loose = [design.columns[j] for j in np.flatnonzero(moves >= 1e-6 * moves.max())]
    beyond = shorten([f"{tau:g}" for tau in taus[taus - HAIR > fits.limit]])
    highest = floor(1000 * (fits.limit + HAIR / 2)) / 1000
    cure = f"Use tau up to {highest:g}" if highest else "No level can be estimated"
    if len(design.columns) > 1:
        cure += "; a simpler formula, or merging small groups, may reach further"
    return (
        f"The censoring leaves tau = {beyond} unidentified: past tau = {highest:g}, "
        f"too few events are left to pin down {shorten(loose)}. {cure}."
    )

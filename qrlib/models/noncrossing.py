"""Linear quantiles fitted jointly, so that they do not cross at any observed row."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qrlib.design import Design, Table
from qrlib.models.estimates import EstimatesOnly
from qrlib.solvers.noncrossing import solve_noncrossing
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.validation import Floats, validate_taus


class NoncrossingFit(EstimatesOnly):
    """The fit that ``rq(..., noncrossing=True)`` returns.

    Its quantiles are in order at every row of positive weight, and so at every
    average of the design's rows. Elsewhere they can still cross.
    """

    _title = "Non-crossing quantile regression"
    _no_inference = (
        "The constraints tie the levels together, so the standard errors of separate "
        "fits do not apply. For those, fit without noncrossing=True."
    )

    def __init__(self, design: Design, tau: ArrayLike) -> None:
        taus = validate_taus(tau)
        order = np.argsort(taus)
        X, y, weights = design.weighted_rows()
        with design.naming_collinear(), solver_arithmetic(X):
            coef, resid = solve_noncrossing(X, y, taus[order], weights)
        back = np.argsort(order)
        coef = coef[:, back]
        super().__init__(design, tau, coef, design.all_resid(coef, resid[:, back]))

    def _predict(self, newdata: Table | None) -> tuple[Floats, pd.Index]:
        """Keep quantiles that touch from coming out in the wrong order by rounding."""
        quantiles, index = super()._predict(newdata)
        order = np.argsort(self.taus)
        raised = np.empty_like(quantiles)
        raised[:, order] = np.maximum.accumulate(quantiles[:, order], axis=1)
        touching = raised - quantiles <= self._rounding(quantiles)
        return np.where(touching, raised, quantiles), index

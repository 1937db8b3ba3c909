"""The fit to a censored response."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from qrlib.design import Design
from qrlib.distribution import Tails
from qrlib.errors import InputError
from qrlib.models.crq.inference import CensoredEstimation
from qrlib.models.crq.solver import CensoredProblem
from qrlib.models.fit import LinearFit
from qrlib.models.fit.distribution import estimate_tails
from qrlib.plots.curves import plot_points
from qrlib.validation import Floats, Indices, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CrqFit(LinearFit, stored_as="crq"):
    """The fit that `crq` returns. Its `summary` uses the pairs bootstrap.

    A censored row's residual is a lower bound, and it adds to `loss` only if it
    lies above the fit.
    """

    _title = "Censored quantile regression"
    _stored = ("max_tau", "_n_censored")
    _is_censored = True

    def __init__(
        self,
        design: Design,
        tau: ArrayLike,
        coef: Floats,
        resid: Floats,
        problem: CensoredProblem,
    ) -> None:
        super().__init__(design, tau, coef, resid)
        self._problem = problem
        self._n_censored = int(np.sum(~self.event[design.counted]))

    @property
    def event(self) -> Mask:
        """For each row used, whether its event was seen."""
        return self.design.extra["event"].astype(bool)

    @cached_property
    def max_tau(self) -> float:
        """The highest level that the censoring leaves identified; 1 if all are."""
        return round(self._problem.follow(np.ones(1)).limit, 10)

    @property
    def r1(self) -> NoReturn:
        """Not defined, nor are `llf`, `aic` and `sic`, as censoring hides the loss."""
        raise InputError(
            "This measure needs the loss of every row, which censoring hides."
        )

    llf = aic = sic = r1

    @cached_property
    def _loss(self) -> Floats:
        counted, (*_, weights) = self.design.counted, self.design.weighted_rows()
        resid = self._resid[counted]
        below = (weights * self.event[counted]) @ np.minimum(resid, 0)
        return self.taus * (weights @ np.maximum(resid, 0) + below) - below

    @cached_property
    def _tails(self) -> Tails:
        lower, upper = estimate_tails(self)
        return lower, None if self._n_censored else upper  # lower bounds do not show it

    def _estimation(self) -> CensoredEstimation:
        estimation = CensoredEstimation(*self._linear_parts())
        estimation.problem = self._problem
        estimation.event = self.event[self.design.counted]
        return estimation

    def _least_squares(self) -> None:
        return None  # censoring biases it

    def _draw_points(
        self, ax: Axes, x: np.ndarray, rows: Indices, **style: Any
    ) -> None:
        y, seen = self.design.y[rows], self.event[rows]
        plot_points(ax, x[seen], y[seen], **style)
        if not seen.all():
            ax.scatter(
                x[~seen], y[~seen], s=16, marker="^", fc="none", ec="0.35", lw=0.6
            )

    def _heading(self) -> str:
        return f"{super()._heading()}\n{self._n_censored:,} censored"

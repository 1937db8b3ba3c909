"""Quantile regression with a lasso penalty, given or chosen by cross-validation."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qrlib.design import Design
from qrlib.errors import InputError
from qrlib.loss import check_loss
from qrlib.models.estimates import EstimatesOnly
from qrlib.models.fit import format_table
from qrlib.models.lasso.plots import mark_penalty, plot_held_out_loss, plot_lasso_path
from qrlib.models.lasso.solver import FOLDS, Lasso
from qrlib.plots.curves import as_text
from qrlib.validation import Floats, validate_positive, validate_taus

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STEPS = 30  # penalties on a path


class LassoFit(EstimatesOnly):
    """The fit that ``rq(..., lasso=...)`` returns.

    At each level it minimises the total check loss plus ``lam`` times the sum of
    ``abs(coefficient) * standard deviation`` over all columns but the intercept.
    """

    _title = "Lasso quantile regression"
    _no_inference = (
        "The lasso chose these terms from the same data and shrank them, so the usual "
        "standard errors and p-values would mislead. To test the chosen terms, fit "
        "them with rq on rows that took no part in the choice."
    )

    def __init__(self, design: Design, tau: ArrayLike, lasso: float | str) -> None:
        self.design, self.taus = design, validate_taus(tau)
        if isinstance(lasso, str):
            if lasso != "cv":
                raise InputError(f"lasso must be a number or 'cv', but got {lasso!r}.")
            scores = (self._held_out["score"].loc[level] for level in self.taus)
            # Of penalties that tie up to rounding, take the first: the largest.
            self._lam = np.array([(s <= s.min() * (1 + 1e-9)).idxmax() for s in scores])
        else:
            self._lam = np.full(len(self.taus), validate_positive(lasso, "lasso"))
        problem = self._problem()
        self._scale = problem.scale
        levels = zip(self.taus, self._lam[:, None], strict=True)
        fits = [problem.path(level, lam) for level, lam in levels]
        coef, resid = (np.hstack(parts) for parts in zip(*fits, strict=True))
        super().__init__(design, tau, coef, design.all_resid(coef, resid))

    def _problem(self) -> Lasso:
        return Lasso(*self.design.weighted_rows(), self.design.intercept)

    @property
    def lam(self) -> Any:
        """The penalty at each level."""
        return self._per_level(self._lam)

    @property
    def objective(self) -> Any:
        """The loss plus the penalty: what the fit minimises."""
        penalty = self._lam * (self._scale @ np.abs(self.coef))
        return self._per_level(self._loss + penalty)

    @property
    def selected(self) -> list[str]:
        """The penalised columns that are not 0, at one level or more."""
        chosen = self.coef.any(axis=1) & (self._scale > 0)
        return [self.design.columns[j] for j in np.flatnonzero(chosen)]

    def _shown(self) -> list[str]:
        return self.selected or [self.design.columns[0]]

    def _along_path(self, table: Any) -> pd.DataFrame:
        """Join ``table(problem, tau, penalties)`` over the levels, by tau and lam."""
        problem, parts = self._problem(), {}
        # With few rows for each column, small penalties only interpolate the data.
        depth = 0.02 if self.design.nobs > 2 * len(self.design.columns) else 0.3
        for tau in self.taus:
            # The typical pull on a column that has nothing to do with the response.
            noise = np.sqrt(tau * (1 - tau)) * np.linalg.norm(problem.weights)
            largest = max(problem.largest_penalty(tau), noise)
            penalties = np.geomspace(largest, depth * noise, _STEPS)
            parts[tau] = table(problem, tau, penalties).set_axis(penalties)
        return pd.concat(parts, names=["tau", "lam"])

    @cached_property
    def path(self) -> pd.DataFrame:
        """The coefficients at 30 falling penalties, in rows indexed by (tau, lam)."""
        terms = pd.Index(self.design.columns, name="term")
        return self._along_path(
            lambda problem, *at: pd.DataFrame(problem.path(*at)[0].T, columns=terms)
        )

    @property
    def cv(self) -> pd.DataFrame:
        """The mean held-out ``loss`` of 5 folds and its ``std_error``, by (tau, lam).

        The folds are drawn at random, but the same on every call.
        """
        return self._held_out[["loss", "std_error"]]

    @cached_property
    def _held_out(self) -> pd.DataFrame:
        if self.design.nobs < 2 * FOLDS:
            raise InputError(
                f"Too few observations to cross-validate: {self.design.nobs}, where "
                f"{2 * FOLDS} are needed. Pass a number as lasso."
            )

        def table(problem: Lasso, tau: float, penalties: Floats) -> pd.DataFrame:
            predictions = problem.cross_validate(tau, penalties)
            losses = check_loss(problem.y[:, None] - predictions, tau)
            share = problem.weights / problem.weights.sum()
            mean = share @ losses
            error = np.hypot.reduce(share[:, None] * (losses - mean))
            # The loss less a constant, so that a wild y cannot drown the differences.
            tamed = problem.y.clip(predictions.min(axis=1), predictions.max(axis=1))
            score = share @ check_loss(tamed[:, None] - predictions, tau)
            return pd.DataFrame({"loss": mean, "std_error": error, "score": score})

        return self._along_path(table)

    def _level(self, tau: float | None) -> int:
        """Return the position of the level that a plot should show."""
        if tau is None and len(self.taus) == 1:
            return 0
        if tau is None or not np.isclose(self.taus, tau).any():
            raise InputError(f"Pass one of the fit's levels as tau: {self.taus}.")
        return int(np.abs(self.taus - tau).argmin())

    def plot_path(
        self,
        tau: float | None = None,
        *,
        ax: Axes | None = None,
        xlabel: str = "Penalty λ",
        ylabel: str | None = None,
    ) -> Axes:
        """Draw each coefficient, per standard deviation, against the penalty."""
        k = self._level(tau)
        path = self.path.loc[self.taus[k]]
        standard = path.to_numpy() * self._scale
        ax = plot_lasso_path(path.index.to_numpy(), standard, self.design.columns, ax)
        default = f"Change in {as_text(self.design.response)} per standard deviation"
        return mark_penalty(ax, self._lam[k], xlabel, ylabel or default)

    def plot_cv(
        self,
        tau: float | None = None,
        *,
        ax: Axes | None = None,
        xlabel: str = "Penalty λ",
        ylabel: str = "Mean held-out check loss",
    ) -> Axes:
        """Draw the held-out loss and its standard error against the penalty."""
        k = self._level(tau)
        penalties, loss, error = self.cv.loc[self.taus[k]].reset_index().to_numpy().T
        ax = plot_held_out_loss(penalties, loss, error, self.taus[k], ax)
        return mark_penalty(ax, self._lam[k], xlabel, ylabel)

    def _heading(self) -> str:
        penalties = ", ".join(f"{lam:.4g}" for lam in dict.fromkeys(self._lam))
        candidates = len(self.design.columns) - self.design.intercept
        return (
            f"{super()._heading()}\nlambda = {penalties}; "
            f"{len(self.selected):,} of {candidates:,} columns selected"
        )

    def __repr__(self) -> str:
        shown = self.params[self.coef.any(axis=1)]
        return f"{self._heading()}\n\n{format_table(shown)}"

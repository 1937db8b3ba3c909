"""An additive spline fit: its curves, their penalties and its predictions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qrlib.design import Design, Rows, warn
from qrlib.errors import InputError, listing
from qrlib.models.fit import Labelled, QuantileFit, format_table
from qrlib.models.rqss.plots import plot_penalty_path
from qrlib.models.rqss.selection import PenaltyPath, schwarz
from qrlib.models.rqss.solver import AdditiveProblem, AdditiveSolution
from qrlib.plots.coefficients import get_panels
from qrlib.validation import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class AdditiveFit(QuantileFit):
    """Quantiles that are a linear part plus a centred curve for each ``qss`` term.

    Attributes
    ----------
    select : str
        How any penalty that was left out was chosen.
    """

    _title = "Additive quantile regression"

    def __init__(
        self,
        design: Design,
        tau: ArrayLike,
        problem: AdditiveProblem,
        solutions: Sequence[AdditiveSolution],
        paths: Sequence[dict[int, PenaltyPath]],
        select: str,
    ) -> None:
        super().__init__(design, tau)
        self._problem, self._solutions = problem, solutions
        self._paths, self.select = paths, select
        self._names = [smooth.name for smooth in design.smooths]
        self._resid = np.column_stack([solution.resid for solution in solutions])
        if design.weights is not None:  # rows of weight 0 took no part
            resid = design.y[:, None] - self._quantiles(design)
            resid[design.weights > 0] = self._resid
            self._resid = resid

    def _each(self, name: str) -> Floats:
        """Return an attribute of the solutions, with a last axis for the levels."""
        return np.array([getattr(solution, name) for solution in self._solutions]).T

    @property
    def params(self) -> Labelled:
        """The coefficients of the linear terms."""
        index = pd.Index(self.design.columns, name="term")
        return self._by_level(self._each("params"), index)

    @property
    def lam(self) -> Labelled:
        """The penalty of each ``qss`` term, as given or as chosen."""
        return self._by_level(self._each("lams"), pd.Index(self._names, name="term"))

    @property
    def objective(self) -> Any:
        """What was minimised: the check loss plus the penalties."""
        return self._per_level(self._each("objective"))

    @property
    def edf(self) -> Any:
        """The effective degrees of freedom: linear coefficients and sloping pieces.

        Without ties in the data, it is the number of points that the fit meets.
        """
        return self._per_level(self._each("total_edf"))

    @property
    def sic(self) -> Any:
        """Schwarz's criterion, on the scale of a linear fit's; smaller is better."""
        n = self.nobs
        pairs = zip(self._solutions, self.taus, strict=True)
        scores = [schwarz(fit.loss / n, n, tau, fit.total_edf) for fit, tau in pairs]
        return self._per_level(np.array(scores))

    @property
    def smooths(self) -> pd.DataFrame:
        """The ``lam``, ``edf`` and ``constraint`` of each (``tau``, ``term``)."""
        index = pd.MultiIndex.from_product(
            [self.taus, self._names], names=["tau", "term"]
        )
        columns = {
            "lam": self._each("lams").T.ravel(),
            "edf": self._each("edf").T.ravel(),
            "constraint": [term.shape for term in self._problem.terms] * len(self.taus),
        }
        return pd.DataFrame(columns, index)

    @property
    def path(self) -> pd.DataFrame:
        """Each ``lam`` tried, its ``edf`` and ``score``, by (``tau``, ``term``)."""
        tables = {
            (tau, self._names[j]): pd.DataFrame(path._asdict())
            for tau, paths in zip(self.taus, self._paths, strict=True)
            for j, path in paths.items()
        }
        if not tables:
            raise InputError(
                "There is no path, since every lam was given. Leave one out of its "
                "qss() term to have it chosen."
            )
        return pd.concat(tables, names=["tau", "term", "step"]).droplevel("step")

    def plot_path(self, *, ax: Axes | Sequence[Axes] | None = None) -> np.ndarray:
        """Draw the score against each penalty that was chosen, and return the Axes."""
        tables = self.path.groupby("term", sort=False)
        axes = get_panels(len(tables), ax)
        score = "SIC" if self.select == "sic" else "Held-out loss"
        for (name, table), panel in zip(tables, axes, strict=True):
            plot_penalty_path(table, name, score, panel)
        return axes

    def _quantiles(self, rows: Rows) -> Floats:
        if rows is not self.design:
            for j, x in enumerate(rows.smooth_x.T):
                self._warn_outside(j, x)
        return np.column_stack(
            [s.predict(rows.X, rows.smooth_x) for s in self._solutions]
        )

    def _warn_outside(self, term: int, x: Floats) -> None:
        low, high = self._problem.terms[term].values[[0, -1]]
        rounding = 1e-12 * (high - low)
        if count := np.count_nonzero((x < low - rounding) | (x > high + rounding)):
            warn(
                f"{self.design.smooths[term].variable} lies outside the fitted range, "
                f"{low:g} to {high:g}, in {count:,} of {len(x):,} rows. There the "
                "curve goes on as a straight line, which no data support."
            )

    def _position(self, term: str) -> int:
        """Return the position of a term named as ``"x"`` or as ``"qss(x)"``."""
        for j, smooth in enumerate(self.design.smooths):
            if term in (smooth.name, smooth.variable):
                return j
        raise InputError(f"There is no qss term {term!r}, only {listing(self._names)}.")

    def __repr__(self) -> str:
        smooths = format_smooths(self.smooths).to_string()
        return f"{self._heading()}\n\n{format_table(self.params)}\n\n{smooths}"


def format_smooths(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table of smooth terms with its numbers as short text."""
    table = table.assign(lam=table["lam"].map("{:.4g}".format))
    return table.rename(index="{:g}".format, level="tau")

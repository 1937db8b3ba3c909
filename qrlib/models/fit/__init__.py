"""What every fit can do: predict, show its residuals and plot itself."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from qrlib.design import Design, Rows, Table
from qrlib.errors import InputError
from qrlib.loss import check_loss
from qrlib.models.fit.distribution import ManyLevels
from qrlib.plots.curves import as_text, plot_curves
from qrlib.validation import Floats, validate_taus

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Labelled = Any  # a Series for one level, a DataFrame for a sequence of levels


class QuantileFit(ManyLevels):
    """A model of the quantiles of a response, fitted at one level or several.

    One level gives numbers and Series. A sequence of levels gives Series and
    DataFrames, with an entry or a column for each level in the order given.

    Attributes
    ----------
    tau : float or ndarray
        The level or levels.
    nobs : int
        The number of observations used: complete rows of positive weight.
    design : Design
        The arrays that the formula made of the data.
    """

    _title = "Quantile regression"

    def __init__(self, design: Design, tau: ArrayLike) -> None:
        self.design = design
        self.taus = validate_taus(tau)
        self._scalar = np.ndim(tau) == 0
        self.tau: Any = float(self.taus[0]) if self._scalar else self.taus
        self.nobs = design.nobs

    def _quantiles(self, rows: Rows) -> Floats:
        """Return the quantiles at the complete `rows`, a column for each level."""
        raise NotImplementedError

    @cached_property
    def _resid(self) -> Floats:
        return self.design.y[:, None] - self._quantiles(self.design)

    @cached_property
    def _loss(self) -> Floats:
        weights = 1.0 if self.design.weights is None else self.design.weights
        levels = zip(self._resid.T, self.taus, strict=True)
        return np.array([np.sum(weights * check_loss(r, tau)) for r, tau in levels])

    def _by_level(self, values: Floats, index: Any) -> Labelled:
        """Label a matrix that has a column for each level."""
        if self._scalar:
            return pd.Series(values[:, 0], index, name=self.tau, copy=True)
        return pd.DataFrame(values, index, pd.Index(self.taus, name="tau"), copy=True)

    def _per_level(self, values: Floats) -> Any:
        """Label a vector that has an entry for each level."""
        if self._scalar:
            return values[0].item()
        return pd.Series(values, pd.Index(self.taus, name="tau"), copy=True)

    def _predict(self, newdata: Table | None) -> tuple[Floats, pd.Index]:
        """Return the quantiles of every row, NaN where it has a gap, and its label."""
        rows = self.design.encode(newdata)
        quantiles = self._quantiles(rows)
        if rows is self.design:  # rounding must not move a point off the fit
            quantiles = np.where(self._resid == 0, rows.y[:, None], quantiles)
        return rows.expand(quantiles), rows.index

    def predict(
        self, newdata: Table | None = None, *, rearrange: bool = False
    ) -> Labelled:
        """Return the predicted quantiles.

        Parameters
        ----------
        newdata : DataFrame or dict, optional
            The covariates; by default those of the fit. Every row is kept, under
            its own label, and a row with a missing covariate gets NaN.
        rearrange : bool
            Whether to sort each row's quantiles into the order of the levels.
        """
        fit = self.rearranged() if rearrange else self
        return self._by_level(*fit._predict(newdata))

    def rearranged(self) -> QuantileFit:
        """Return a fit whose quantiles are these, sorted so that they never cross."""
        return _Rearranged(self)

    @property
    def fittedvalues(self) -> Labelled:
        """The fitted quantiles of the rows used."""
        return self.predict()

    @property
    def resid(self) -> Labelled:
        """Observed minus fitted values; exactly 0 where an exact fit meets a point."""
        return self._by_level(self._resid, self.design.index)

    @property
    def loss(self) -> Any:
        """The total check loss, each row's multiplied by its weight."""
        return self._per_level(self._loss)

    def plot(
        self,
        x: str | None = None,
        *,
        ax: Axes | None = None,
        xlabel: str | None = None,
        ylabel: str | None = None,
        points: bool = True,
        **style: Any,
    ) -> Axes:
        """Draw the fitted quantiles against one covariate, and return the Axes.

        Other covariates are held at their median or their commonest level.

        Parameters
        ----------
        x : str, optional
            The column on the horizontal axis; by default the formula's first.
        ax : Axes, optional
            Where to draw; a new figure by default.
        xlabel, ylabel : str, optional
            The axis labels; by default the names in the formula.
        points : bool
            Whether to draw the observations too.
        **style
            ``legend=False``, or options of ``Axes.plot`` such as ``linestyle="--"``.
        """
        design = self.design
        if not design.variables:
            raise InputError(f"{design.formula!r} has no covariate to plot against.")
        x = design.variables[0] if x is None else x
        grid = design.grid(x)
        along, observed = grid[x].to_numpy(), design.column(x, x)
        if along.dtype.kind in "bO":
            along, observed = along.astype(str), observed.astype(str)
        shown = slice(None) if design.weights is None else design.weights > 0
        return plot_curves(
            along,
            self._predict(grid)[0],
            self.taus,
            points=(observed[shown], design.y[shown]) if points else None,
            ax=ax,
            xlabel=as_text(x) if xlabel is None else xlabel,
            ylabel=as_text(design.response) if ylabel is None else ylabel,
            **style,
        )

    def _heading(self) -> str:
        levels = [f"{tau:g}" for tau in self.taus]
        if len(levels) > 11:
            levels[3:-1] = ["..."]
        return (
            f"{self._title}: {self.design.formula}\n"
            f"{self.nobs:,} observations, tau = {', '.join(levels)}"
        )

    def __repr__(self) -> str:
        return self._heading()


class _Rearranged(QuantileFit):
    def __init__(self, fit: QuantileFit) -> None:
        super().__init__(fit.design, fit.tau)
        self._fit, self._title = fit, f"{fit._title}, rearranged"
        self._rank = self.taus.argsort().argsort()
        self._resid = -np.sort(-fit._resid)[:, self._rank]

    def _quantiles(self, rows: Rows) -> Floats:
        return np.sort(self._fit._quantiles(rows))[:, self._rank]


class LinearFit(QuantileFit):
    """A fit whose quantiles are linear in the columns of the design.

    Attributes
    ----------
    coef : ndarray
        The coefficients without labels, a column for each level.
    """

    def __init__(
        self, design: Design, tau: ArrayLike, coef: Floats, resid: Floats | None = None
    ) -> None:
        super().__init__(design, tau)
        self.coef = coef
        self._resid = design.y[:, None] - design.X @ coef if resid is None else resid

    @property
    def params(self) -> Labelled:
        """The coefficients, a row for each column of the design."""
        return self._by_level(self.coef, pd.Index(self.design.columns, name="term"))

    def _quantiles(self, rows: Rows) -> Floats:
        design = self.design
        return predict_linear(rows.X, self.coef, design.X, design.y, self._resid)

    def __repr__(self) -> str:
        return f"{self._heading()}\n\n{format_table(self.params)}"


def predict_linear(
    X: Any, coef: Floats, fit_X: Any, fit_y: Floats, resid: Floats
) -> Floats:
    """Return ``X @ coef``, accurately even when a covariate is far from zero.

    With timestamps, a huge intercept cancels a huge product and takes the digits
    with it. So we step from a row of the fit, where the value is ``fit_y - resid``.
    """
    some = slice(None, None, len(fit_y) // 64 + 1)
    size = abs(fit_X[some]) @ np.abs(coef) + np.abs(resid[some])
    row = size.sum(axis=1).argmin() * some.step  # not an outlier, in x or in y
    origin = fit_X[[row]].toarray()[0] if sparse.issparse(fit_X) else fit_X[row]
    if sparse.issparse(X):  # only a column without zeros can be shifted in place
        shift = origin * (np.bincount(X.indices, minlength=len(origin)) == X.shape[0])
        X = sparse.csr_array((X.data - shift[X.indices], X.indices, X.indptr), X.shape)
        steps = X @ coef + (shift - origin) @ coef
    else:  # in pieces, so that X is not copied whole
        pieces = np.array_split(X, len(X) // 16_384 + 1)
        steps = np.concatenate([(piece - origin) @ coef for piece in pieces])
    return steps + (fit_y[row] - resid[row])


def format_table(table: Labelled) -> str:
    """Return coefficients as text, to six significant digits."""
    frame = pd.DataFrame(table).rename_axis(index=None)
    return frame.to_string(
        float_format="{:.6g}".format, header=table.ndim > 1, max_rows=40, max_cols=11
    )

"""The plots that every fit has: its curves, and its coefficients against the level."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from qrlib.errors import InputError, listing, nearest
from qrlib.inference.methods import Options
from qrlib.models.fit.intervals import summarise
from qrlib.models.summary import require_term
from qrlib.plots.coefficients import chosen_terms, get_panels, plot_coefficient
from qrlib.plots.curves import as_text, plot_curves, plot_points
from qrlib.validation import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from qrlib.models.fit.base import QuantileFit

# A curve is drawn through few points, unless it then strays visibly from one of many.
_FEW_POINTS, _MANY_POINTS = 200, 4000
_VISIBLE = 3e-3  # as a share of the curves' range


def plot(
    self: QuantileFit,
    x: str | None = None,
    tau: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    points: bool = True,
    **style: Any,
) -> Axes:
    """Draw the fitted quantiles against one covariate.

    Other covariates are held at their median or their commonest level.

    Parameters
    ----------
    x : str, optional
        The column on the horizontal axis; by default the formula's first.
    tau : float or sequence of float, optional
        The levels to draw, as in `predict`.
    ax : Axes, optional
        Where to draw; a new figure by default.
    xlabel, ylabel : str, optional
        The axis labels; by default the names in the formula.
    points : bool
        Whether to draw the observations too. A stored fit has none.
    **style
        ``legend=False``, or options of ``Axes.plot`` such as ``linestyle="--"``.

    Returns
    -------
    Axes
    """
    design, fit = self.design, self if tau is None else self._at(tau)
    if not design.variables:
        raise InputError(f"{design.formula!r} has no covariate to plot against.")
    x = design.variables[0] if x is None else x
    if x not in design.variables:
        raise InputError(
            f"x must be a covariate of the formula ({listing(design.variables, 12)}),"
            f" but got {x!r}.{nearest(x, design.variables)}"
        )
    ax = plot_curves(
        *_curves(fit, x),
        fit.taus,
        ax=ax,
        xlabel=as_text(x) if xlabel is None else xlabel,
        ylabel=as_text(design.response) if ylabel is None else ylabel,
        **style,
    )
    if points and design.has_rows:
        observed = _for_axis(design.column(x, x)[design.counted])
        self._draw_points(ax, observed, design.y[design.counted])
    return ax


def draw_points(self: QuantileFit, ax: Axes, x: np.ndarray, y: Floats) -> None:
    """Draw the counted rows behind the curves."""
    plot_points(ax, x, y)


def _curves(fit: QuantileFit, x: str) -> tuple[np.ndarray, Floats]:
    """Return values of `x` at which to draw, and the quantiles there."""
    design, covariate = fit.design, fit.design.ranges[x]
    along = covariate.grid(_FEW_POINTS)
    if covariate.is_label:
        rows = design.typical_rows(**{x: along})
        return _for_axis(rows[x].to_numpy()), fit._predict(rows)[0]
    cornered = np.union1d(along, fit._corners(x))
    fine = np.union1d(cornered, covariate.grid(_MANY_POINTS))
    heights = fit._predict(design.typical_rows(**{x: fine}))[0]
    curves = heights[fine.searchsorted(cornered)]
    drawn = np.column_stack([np.interp(fine, cornered, curve) for curve in curves.T])
    if np.abs(drawn - heights).max() <= _VISIBLE * np.ptp(heights):
        return cornered, curves
    return fine, heights


def _for_axis(values: np.ndarray) -> np.ndarray:
    return values.astype(str) if values.dtype.kind in "bO" else values


def plot_coefficients(
    self: QuantileFit,
    terms: str | Sequence[str] | None = None,
    *,
    ax: Axes | Sequence[Axes] | None = None,
    uniform: bool = False,
    **options: Unpack[Options],
) -> np.ndarray:
    """Draw each coefficient against ``tau``, with its band and least squares.

    Parameters
    ----------
    terms : str or sequence of str, optional
        The coefficients to draw; by default all.
    ax : Axes or sequence of Axes, optional
        One for each term; by default a new figure's.
    uniform : bool
        Also draw the bootstrap band that holds at all levels at once.
    **options
        Those of `summary`.

    Returns
    -------
    ndarray of Axes
    """
    names = chosen_terms(terms, self._shown())
    if not names:
        raise InputError(self._no_inference)
    for name in names:
        require_term(name, self._names)
    summary = summarise(self, {"se": "boot", **options} if uniform else options)
    means = self._least_squares() if self.design.has_rows else None
    axes = get_panels(len(names), ax)
    for name, panel in zip(names, axes, strict=True):
        plot_coefficient(
            summary.select(name).sort_index(),
            None if means is None else means[self._names.index(name)],
            uniform=summary.uniform_band(name).sort_index() if uniform else None,
            level=summary.level,
            name=name,
            legend=panel is axes[0] and summary.has_errors,
            ax=panel,
        )
    return axes

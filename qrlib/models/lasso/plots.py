"""The lasso's coefficients and held-out loss against its penalty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from qrlib.plots.curves import as_text, tau_colour
from qrlib.plots.layout import add_legend, get_axes, log_x_axis
from qrlib.validation import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Six colours that colour-blind readers tell apart, with a dash pattern each.
_COLOURS = ("#222222", "#009E73", "#CC79A7", "#B8A000", "#56B4E9", "#882255")
_DASHES = ("-", "-", "-", "--", "--", "-.")


def plot_lasso_path(
    penalties: Floats, coef: Floats, names: Sequence[str], ax: Axes | None
) -> Axes:
    """Draw a line for each column of `coef`, and name the six that stand out most."""
    ax = get_axes(ax)
    ranked = np.argsort(-np.abs(coef).sum(axis=0), kind="stable")
    ranked = ranked[coef[:, ranked].any(axis=0)]
    ax.plot(penalties, coef[:, ranked[len(_COLOURS) :]], color="0.7", linewidth=0.9)
    for j, colour, dash in zip(ranked, _COLOURS, _DASHES, strict=False):
        ax.plot(penalties, coef[:, j], dash, color=colour, label=as_text(names[j]))
    return ax


def plot_held_out_loss(
    penalties: Floats, loss: Floats, error: Floats, tau: float, ax: Axes | None
) -> Axes:
    """Draw the mean held-out loss, with one standard error on either side."""
    ax, colour = get_axes(ax), tau_colour(tau)
    ax.fill_between(
        penalties, loss - error, loss + error, color=colour, alpha=0.15, lw=0
    )
    ax.plot(penalties, loss, color=colour, label=f"τ = {tau:g}")
    return ax


def mark_penalty(ax: Axes, lam: float, xlabel: str, ylabel: str) -> Axes:
    """Finish a plot against the penalty: a log axis, the fit's own value, a legend."""
    ax.axvline(lam, color="0.35", linestyle=":", label=f"λ = {lam:.3g}")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    log_x_axis(ax)
    add_legend(ax, beside=True)
    return ax

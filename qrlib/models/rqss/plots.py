"""A spline term's curve with its band, and the path that chose its penalty."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from qrlib.plots.curves import as_text, plot_bands, tau_colour
from qrlib.plots.layout import add_legend, log_x_axis
from qrlib.validation import Floats

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def plot_partial_effect(
    table: pd.DataFrame, observed: Floats, response: str, ax: Axes
) -> None:
    """Draw a curve and band for each level of `table`, and ticks where the data lie."""
    wide = table.unstack("tau")
    xlabel, ylabel = as_text(wide.index.name), as_text(f"Effect on {response}")
    plot_bands(wide.index, wide, ax=ax, xlabel=xlabel, ylabel=ylabel)
    ticks = np.sort(observed)[:: len(observed) // 500 + 1]
    ax.vlines(ticks, 0, 0.025, color="0.4", lw=0.5, transform=ax.get_xaxis_transform())


def plot_penalty_path(table: pd.DataFrame, name: str, score: str, ax: Axes) -> None:
    """Draw each level's score against the penalty, and ring the lowest."""
    for tau, path in table.groupby("tau", sort=False):
        excess, colour = path["score"] - path["score"].min(), tau_colour(tau)
        ax.plot(path["lam"], excess, ".-", color=colour, label=f"τ = {tau:g}")
        best = path["lam"].iloc[np.argmin(path["score"])]
        ax.plot(best, 0, "o", color=colour, markersize=11, fillstyle="none")
    xlabel = as_text(f"Penalty λ of {name}")
    ax.set(xlabel=xlabel, ylabel=f"{score} above its lowest")
    log_x_axis(ax)
    add_legend(ax)

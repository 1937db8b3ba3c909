"""Plots: each takes and returns Matplotlib Axes."""

from qrlib.plots.curves import plot_curves, tau_colour
from qrlib.plots.layout import get_axes

__all__ = ["get_axes", "plot_curves", "tau_colour"]

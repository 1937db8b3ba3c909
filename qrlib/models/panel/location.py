"""The rows of a panel, and least squares on them: the model of the mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qrlib.solvers.effects import Effects
from qrlib.validation import Floats, Mask

# Tolerances.
_NO_WEIGHT = 1e-14  # places a unit's own effects, and moves nothing else
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Panel:
    """The rows of a fit.

    Attributes
    ----------
    X, y : ndarray
        Centred, and `X` with columns of like size. Matrices of so many rows are kept
        column by column, since NumPy is slow along a short row.
    effects : Effects
    halves : Effects or None
        The same with each unit cut in two, if the bias is to be corrected.
    is_long : ndarray of bool
        Whether a row's unit has enough rows to tell of the scale.
    weights : ndarray
    """

    X: Floats
    y: Floats
    effects: Effects
    halves: Effects | None
    is_long: Mask
    weights: Floats


class Within:
    """Weighted least squares on the covariates and the effects."""

    def __init__(self, X: Floats, effects: Effects, weights: Floats) -> None:
        self.weights, self.remove = weights, effects.remover(weights)
        self.X = self.remove(X)
        weighted = self.X * weights[:, None]
        # A row of this, times that row's response, is what it adds to the slopes.
        self.shares = (np.linalg.inv(weighted.T @ self.X) @ weighted.T).T

    def fit(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the slopes and the residuals."""
        y = self.remove(y)
        slopes = y @ self.shares
        return slopes, y - self.X @ slopes


class Location:
    """The model of the mean, for a `panel` under some weights.

    Attributes
    ----------
    beta, resid : ndarray
    within, long : Within
        Least squares on all rows, and on those that tell of the scale.
    """

    def __init__(self, panel: Panel, weights: Floats) -> None:
        self.panel, self.weights = panel, weights
        self.within = self.long = Within(panel.X, panel.effects, weights)
        self.beta, self.resid = self.within.fit(panel.y)
        if not panel.is_long.all():
            weights = weights * np.where(panel.is_long, 1, _NO_WEIGHT)
            self.long = Within(panel.X, panel.effects, weights)

    @cached_property
    def evened(self) -> Floats | None:
        """The mean weight in each row's unit, unless that is every row's own."""
        effects, weights = self.panel.effects, self.long.weights
        units = effects.codes[effects.largest]
        means = (np.bincount(units, weights) / np.bincount(units))[units]
        return None if np.allclose(means, weights, _ROUNDING, 0) else means

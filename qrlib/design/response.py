"""The response column's own scale, when a formula transforms it as in ``log(y) ~``."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qrlib.design.expression import Expression
from qrlib.storage import Storable
from qrlib.validation import Floats

_CHECKED = 1000  # values at which a transformation is checked for keeping its order
_STEP = 1e-6  # of a numerical derivative, as a share of the value
_HALVINGS = 60  # enough to pin an inverse down to rounding error


@dataclass(frozen=True, eq=False)
class ResponseScale(Storable, stored_as="response scale"):
    """A strictly monotone transformation of one column, seen from `low` to `high`."""

    expression: Expression
    low: float
    high: float
    sign: int  # 1 if it increases, -1 if it decreases
    _stored = ("expression", "low", "high", "sign")

    @staticmethod
    def of(expression: Expression, column: pd.Series) -> "ResponseScale | None":
        """Return the scale, or None if the transformation cannot be undone."""
        if column.dtype.kind not in "iuf" or column.min() == column.max():
            return None
        low, high = float(column.min()), float(column.max())
        grid = np.linspace(low, high, _CHECKED)
        steps = np.sign(np.diff(ResponseScale(expression, low, high, 1)._apply(grid)))
        if not (steps[0] != 0 and (steps == steps[0]).all()):
            return None
        return ResponseScale(expression, low, high, int(steps[0]))

    @property
    def name(self) -> str:
        """The name of the column."""
        return self.expression.variables[0]

    def forward(self, values: Floats) -> Floats:
        """Return `values` on the formula's scale; infinite outside its domain."""
        result = self._apply(values)
        ends = self._apply(np.array([self.low, self.high]))
        # Past a pole, as for 1 / y below 0, the order is lost as surely as by a NaN.
        below = (values < self.low) & ~(self.sign * (ends[0] - result) >= 0)
        above = (values > self.high) & ~(self.sign * (result - ends[1]) >= 0)
        result[below], result[above] = -self.sign * np.inf, self.sign * np.inf
        return result

    def slope(self, values: Floats) -> Floats:
        """Return the size of the derivative of `forward`; 0 outside its domain."""
        step = _STEP * np.maximum(np.abs(values), _STEP * (self.high - self.low))
        with np.errstate(invalid="ignore"):
            rise = np.abs(self.forward(values + step) - self.forward(values - step))
        return np.where(np.isfinite(rise), rise / (2 * step), 0.0)

    def inverse(self, targets: Floats) -> Floats:
        """Return the values that `forward` takes to `targets`, by bisection.

        It looks no further from the observed range than ten times its length.
        """
        margin = 10 * (self.high - self.low)
        left = np.full(targets.size, self.low - margin)
        right = np.full(targets.size, self.high + margin)
        for _ in range(_HALVINGS):
            middle = (left + right) / 2
            short = self.sign * (targets.ravel() - self.forward(middle)) > 0
            left, right = np.where(short, middle, left), np.where(short, right, middle)
        return np.where(np.isnan(targets), np.nan, right.reshape(targets.shape))

    def _apply(self, values: Floats) -> Floats:
        result = self.expression.evaluate({self.name: pd.Series(values)})
        return np.array(result, dtype=float).ravel()

"""Least squares that does not depend on the units or offsets of the columns."""

import numpy as np
from scipy.linalg import qr, solve_triangular

from qrlib.design import Design
from qrlib.solvers.numerics.conditioning import condition
from qrlib.validation import Floats


class Basis:
    """Orthonormal columns `Q` with the same span as those of a design."""

    def __init__(self, design: Design) -> None:
        design.require_enough_rows()
        with design.naming_collinear():
            safe = condition(design.X)
        self.Q, self._R = qr(safe.X, mode="economic", check_finite=False)
        self._to_original = safe.to_original

    def coef(self, coordinates: Floats) -> Floats:
        """Return the design's coefficients for the fit ``Q @ coordinates``."""
        return self._to_original(solve_triangular(self._R, coordinates))


def residuals(Q: Floats, y: Floats) -> Floats:
    """Return the least-squares residuals, with exact zeros for mere rounding error."""
    resid = y - Q @ (Q.T @ y)
    resid -= Q @ (Q.T @ resid)  # a second pass wins back the digits of a large mean
    resid[np.abs(resid) <= 8 * np.finfo(float).eps * np.abs(y).mean()] = 0
    return resid

"""Scores by which fits are compared; smaller is better but for the likelihood."""

import numpy as np

from qrlib.validation import Floats

_WILD = 50  # times the median size of the residuals


def laplace_log_likelihood(loss: Floats, n: int, tau: Floats | float) -> Floats:
    """Return the log-likelihood of asymmetric Laplace errors with the best scale.

    Examples
    --------
    >>> laplace_log_likelihood(np.array([2.5]), 10, 0.5)
    array([-10.])
    """
    with np.errstate(divide="ignore"):
        return n * (np.log(tau * (1 - tau)) - 1 - np.log(loss / n))


def schwarz(loss: Floats, n: int, tau: Floats | float, df: float) -> Floats:
    """Return Schwarz's criterion of a fit with this total check loss."""
    return df * np.log(n) - 2 * laplace_log_likelihood(loss, n, tau)


def outlier_cap(resid: Floats) -> float:
    """Return the size at which to cut residuals, lest one wild row swamp a score."""
    sizes = abs(resid[resid != 0])
    return _WILD * float(np.median(sizes)) if len(sizes) else np.inf


def design_effect(sizes: Floats, weights: Floats) -> float:
    """Return how much more a weighted loss varies than an unweighted one, 1 or more.

    Survey weights make the rows' losses more uneven; precision weights do not.

    Examples
    --------
    >>> design_effect(np.ones(4), np.array([1.0, 1.0, 0.0, 0.0]))
    2.0
    """
    if not sizes.any():
        return 1.0
    plain, weighted = (part / part.sum() for part in (sizes, weights * sizes))
    return max(1.0, float(weighted @ weighted / (plain @ plain)))

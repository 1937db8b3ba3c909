"""How a unit's errors persist from one period to the next.

A unit's effect takes up the part that its errors share, so the residuals' own
correlations mislead. Their changes do not: over ``k`` periods, the mean squared change
is proportional to one less the errors' correlation.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from qrlib.inference.influence import matrix_root
from qrlib.validation import Floats, Indices

# The decays that are tried. Errors that decay more slowly pass for the unit's effect.
_DECAYS, _MOST_LAGS = np.linspace(-0.9, 0.9, 360), 20
_EVIDENCE = 2.5  # standard errors by which the changes must vary with the lag
# A tail's quantile moves this much more than the spread that is restored, as its shape
# is restored too. It was chosen by simulation, and the bands depend on it.
_LEVER, _DRAWS = 1.3, 100


class Persistence:
    """Errors whose correlation ``k`` periods apart is ``share * decay**k``.

    That is AR(1) plus noise. Unless the errors clearly persist, the data cannot tell
    the two numbers apart, and `share` is 1.

    Parameters
    ----------
    units : ndarray of int
        Each row's unit. The rows are in order of unit, and then of period.
    resid, weights : ndarray
        A unit counts by the mean of its weights.

    Examples
    --------
    >>> steps = np.random.default_rng(0).normal(size=20_000)
    >>> errors = discounted(steps, np.full(20_000, 0.5))
    >>> units = np.arange(20_000) // 10
    >>> round(Persistence(units, errors + units, np.ones(20_000)).decay, 1)
    0.5
    """

    def __init__(self, units: Indices, resid: Floats, weights: Floats) -> None:
        starts = np.flatnonzero(np.diff(units, prepend=-1))
        sizes = np.diff(starts, append=len(units))
        self._lags = np.arange(1, min(sizes.max() - 1, _MOST_LAGS) + 1)
        resid, squares = resid / (np.abs(resid).max() or 1), []
        for k in self._lags:
            changes = (resid - np.roll(resid, -k)) * (units == np.roll(units, -k))
            squares.append(np.add.reduceat(changes**2, starts))
        counted = np.add.reduceat(weights / weights.max(), starts) / sizes
        by_unit = np.column_stack(squares) * counted[:, None]
        pairs = (sizes[:, None] - self._lags).clip(0) * counted[:, None]
        self._squares, self._pairs = by_unit.sum(axis=0), pairs.sum(axis=0)

        plain, noisy = (self._fitted(has_noise) for has_noise in (False, True))
        flat = self._squares.sum() / self._pairs.sum()
        gains = (by_unit - pairs * flat) @ (noisy - flat)
        self._has_noise = bool(gains.sum() > _EVIDENCE * np.linalg.norm(gains))
        self.share, self.decay = map(float, self._fit(self._squares, self._has_noise))
        self._misses = by_unit - pairs * (noisy if self._has_noise else plain)

    def _fit(self, squares: Floats, has_noise: bool) -> tuple[Floats, Floats]:
        """Return the share and the decay that best fit these sums of squared changes.

        For a given decay, the best share is a ratio of least-squares coefficients.
        """
        powers = _DECAYS[:, None] ** self._lags
        n, x, xx = self._pairs.sum(), powers @ self._pairs, powers**2 @ self._pairs
        y, xy = squares.sum(axis=-1, keepdims=True), squares @ powers.T
        shares = np.ones(xy.shape)
        if has_noise:
            level = y * xx - xy * x  # the height at which the changes level off
            np.divide(y * x - xy * n, level, out=shares, where=level > 0)
            shares = shares.clip(0, 1)
        explained = (y - shares * xy) ** 2 / (n - 2 * shares * x + shares**2 * xx)
        best = explained.argmax(axis=-1)
        return np.take_along_axis(shares, best[..., None], -1)[..., 0], _DECAYS[best]

    def _curve(self, share: Floats, decay: Floats) -> Floats:
        """Return one less the correlation at each lag."""
        return 1 - share[..., None] * decay[..., None] ** self._lags

    def _fitted(self, has_noise: bool) -> Floats:
        """Return the fitted mean squared change at each lag."""
        curve = self._curve(*self._fit(self._squares, has_noise))
        return curve * (curve @ self._squares) / (curve**2 @ self._pairs)

    def _shown(self, squares: Floats) -> Floats:
        curve = self._curve(*self._fit(squares, self._has_noise))
        return np.sqrt(curve) @ self._pairs / self._pairs.sum()

    @property
    def shown(self) -> float:
        """The share of the errors' spread that shows within a unit."""
        return float(self._shown(self._squares))

    @cached_property
    def doubt(self) -> float:
        """The relative error that `shown` leaves in a quantile less the mean."""
        noise = np.random.default_rng(0).standard_normal((_DRAWS, len(self._lags)))
        draws = self._squares + noise @ matrix_root(self._misses.T @ self._misses).T
        return _LEVER * float(np.log(self._shown(draws)).std())

    def multiplier(self, units: Indices) -> Callable[[Floats], Floats]:
        """Return the product with the errors' correlation matrix, for rows in order."""
        # The inverse of an AR(1)'s matrix is tridiagonal, and these are its factors.
        decays = self.decay * (np.diff(units) == 0)
        factors = np.append(1 / (1 - decays**2), 1), -decays

        def multiply(values: Floats) -> Floats:
            return values + self.share * (lapack.dpttrs(*factors, values)[0] - values)

        return multiply

    def simulate(self, units: int, periods: int, rng: np.random.Generator) -> Floats:
        """Return standard normal errors that persist like these, a row a unit."""
        steps = rng.standard_normal((units, periods))
        steps[:, 1:] *= np.sqrt(1 - self.decay**2)
        decays = np.tile(self.decay * (np.arange(periods) > 0), units)
        errors = np.sqrt(self.share) * discounted(steps.ravel(), decays)
        if self.share < 1:
            errors += rng.normal(0, np.sqrt(1 - self.share), len(errors))
        return errors.reshape(units, periods)


def discounted(values: Floats, decays: Floats) -> Floats:
    """Return each of the `values` plus its own decay times the result before it."""
    bands = np.column_stack([np.ones(len(decays)), -np.roll(decays, -1)]).T
    return lapack.dtbtrs(bands, values, uplo="L", diag="U")[0]

"""How a unit's errors persist from one period to the next.

A unit's effect takes up the part that its errors share, so the residuals' own
correlations mislead. Their changes do not: over ``k`` periods, the mean squared change
is proportional to one less the errors' correlation.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from qrlib.inference.changes import Changes
from qrlib.inference.influence import matrix_root
from qrlib.validation import Floats, Indices

# The decays that are tried. Errors that decay more slowly pass for the unit's effect.
_DECAYS = np.linspace(-0.9, 0.9, 360)
_FEWEST_LAGS = 3  # among three rows, their own effects explain every change
_SLIGHT = 0.03  # a correlation below this is worth no finer model
_EVIDENCE = 2.5  # standard errors by which the changes must vary with the lag
# A tail's quantile moves this much more than the spread that is restored, as its shape
# is restored too. It was chosen by simulation, and the bands depend on it.
_LEVER, _DRAWS = 1.3, 100
_FLAW = 0.15  # the share of the hidden spread that the model may miss, chosen likewise


class Persistence:
    """Errors whose correlation ``k`` periods apart is ``share * decay**k``.

    That is AR(1) plus noise. Unless the errors clearly persist, the data cannot tell
    the two numbers apart, and `share` is 1.

    Parameters
    ----------
    units, resid, weights : ndarray
        As for `Changes`.

    Examples
    --------
    >>> steps = np.random.default_rng(0).normal(size=20_000)
    >>> errors = discounted(steps, np.full(20_000, 0.5))
    >>> units = np.arange(20_000) // 10
    >>> round(Persistence(units, errors + units, np.ones(20_000)).decay, 1)
    0.5
    """

    def __init__(self, units: Indices, resid: Floats, weights: Floats) -> None:
        self._changes = changes = Changes(units, resid, weights)
        lags = changes.lags
        self._decays = _DECAYS if len(lags) >= _FEWEST_LAGS else np.zeros(1)
        self._settle(self._decays[:, None] ** lags)

    def given(self, scales: Floats) -> Self:
        """Return the fit for errors whose spreads are in proportion to these `scales`.

        If errors persist, a wide one has the more in common with its neighbours.
        """
        found = copy(self)
        found._settle(self._changes.disguised(self._powers, scales))
        return found

    def _settle(self, powers: Floats) -> None:
        """Fit, given the correlations that each decay would show at each lag."""
        self._powers, changes = powers, self._changes
        noisy = self._fitted(has_noise=True)
        flat = changes.squares.sum() / changes.pairs.sum()
        gains = changes.misses(np.full(len(noisy), flat)) @ (noisy - flat)
        is_clear = gains.sum() > _EVIDENCE * np.linalg.norm(gains)
        self._has_noise = bool(is_clear and noisy[-1] - noisy[0] > _SLIGHT * flat)
        share, best = self._fit(changes.squares, self._has_noise)
        self.share, self.decay = float(share), float(self._decays[best])

    def _fit(self, squares: Floats, has_noise: bool) -> tuple[Floats, Indices]:
        """Return the share, and the decay's place, that best fit these squared changes.

        For a given decay, the best share is a ratio of least-squares coefficients.
        """
        powers, changes = self._powers, self._changes
        n, x = changes.pairs.sum(), powers @ changes.pairs
        xx = np.sum(powers @ changes.expected * powers, axis=1)
        y, xy = squares.sum(axis=-1, keepdims=True), squares @ powers.T
        shares = np.ones(xy.shape)
        if has_noise:
            level = y * xx - xy * x  # the height at which the changes level off
            np.divide(y * x - xy * n, level, out=shares, where=level > 0)
            shares = shares.clip(0, 1)
        explained = (y - shares * xy) ** 2 / (n - 2 * shares * x + shares**2 * xx)
        best = explained.argmax(axis=-1)
        return np.take_along_axis(shares, best[..., None], -1)[..., 0], best

    def _fitted(self, has_noise: bool) -> Floats:
        """Return the fitted mean squared change at each lag."""
        changes = self._changes
        share, best = self._fit(changes.squares, has_noise)
        curve = 1 - share * self._powers[best]
        return curve * (curve @ changes.squares) / (curve @ changes.expected @ curve)

    def _shown(self, squares: Floats) -> Floats:
        share, best = self._fit(squares, self._has_noise)
        curve = 1 - share[..., None] * self._decays[best, None] ** self._changes.lags
        return np.sqrt(curve) @ self._changes.pairs / self._changes.pairs.sum()

    @property
    def is_slight(self) -> bool:
        """Whether successive errors are all but uncorrelated."""
        return abs(self.share * self.decay) < _SLIGHT

    @property
    def shown(self) -> float:
        """The share of the errors' spread that shows within a unit."""
        return float(self._shown(self._changes.squares))

    @cached_property
    def doubt(self) -> float:
        """The relative error that `shown` leaves in a quantile less the mean."""
        changes = self._changes
        misses = changes.misses(self._fitted(self._has_noise))
        noise = np.random.default_rng(0).standard_normal((_DRAWS, len(changes.lags)))
        draws = changes.squares + noise @ matrix_root(misses.T @ misses).T
        error = _LEVER * np.log(self._shown(draws)).std()
        return float(np.hypot(error, _FLAW * (1 - self.shown)))

    def multiplier(self, units: Indices) -> Callable[[Floats], Floats]:
        """Return the product with the errors' correlation matrix, for rows in order."""
        # The inverse of an AR(1)'s matrix is tridiagonal, and these are its factors.
        decays = self.decay * (np.diff(units) == 0)
        factors = np.append(1 / (1 - decays**2), 1), -decays

        def multiply(values: Floats) -> Floats:
            return values + self.share * (lapack.dpttrs(*factors, values)[0] - values)

        return multiply

    def divider(self, units: Indices) -> Callable[[Floats], Floats]:
        """Return the inverse of the `multiplier`."""
        decays = self.decay * (np.diff(units) == 0)
        beside = -decays / (1 - decays**2)
        middle = 1 - np.convolve(beside * decays, [1, 1])
        inverse = sparse.diags_array([beside, middle, beside], offsets=[-1, 0, 1])
        noise = 1 - self.share
        factors = lapack.dpttrf(self.share + noise * middle, noise * beside)[:2]
        return lambda values: lapack.dpttrs(*factors, inverse @ values)[0]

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

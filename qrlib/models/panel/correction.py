"""The bias that uneven weights and persistent errors leave in the model of the scale.

The jackknife assumes that a unit's effect takes the same share out of each of its
residuals. But a heavy row pulls the effect towards itself, and so does a row whose
error resembles many others. Such residuals are small for no reason of scale, which the
model would put down to their covariates. So each residual is first given the spread it
would have among even weights and independent errors. What the jackknife then leaves is
worked out from the weights and the errors' correlations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qrlib.inference.persistence import Persistence
from qrlib.models.panel.location import Within
from qrlib.solvers.effects import Effects
from qrlib.validation import Floats, Indices

_LEAST_VARIANCE = 1e-12  # tolerance: of a residual, where an error's is 1
# Weights count as wholly uneven once they raise a row's own share by this fraction.
_UNEVEN = 0.1

Correlate = Callable[[Floats], Floats]  # multiplies by the errors' correlation matrix


@dataclass(frozen=True, eq=False)
class Correction:
    """How to correct ``q * gamma``.

    Attributes
    ----------
    factors : list of ndarray
        They multiply the residuals of whole units, and of halves.
    stretch : ndarray
        A matrix that multiplies the jackknife's result.
    """

    factors: list[Floats]
    stretch: Floats


class Spreads:
    """The residuals that the weighted means of some `groups` leave of their rows.

    Attributes
    ----------
    factors : ndarray
        Each residual's spread among even weights and independent errors, over its own.

    Examples
    --------
    The heavy row has the smallest residual, and so the largest factor.

    >>> Spreads(np.zeros(3, int), np.array([1.0, 1, 4])).factors.round(2)
    array([0.76, 0.76, 2.  ])
    """

    def __init__(
        self, groups: Indices, weights: Floats, correlate: Correlate = np.asarray
    ) -> None:
        self._groups, self._correlate = groups, correlate
        self.shares = weights / self._total(weights)
        self._with_mean = correlate(self.shares)  # an error's covariance with the mean
        variances = 1 - 2 * self._with_mean + self._total(self.shares * self._with_mean)
        self._spreads = np.sqrt(variances.clip(_LEAST_VARIANCE))
        self.sizes = np.bincount(groups)[groups]
        self.factors = np.sqrt(1 - 1 / self.sizes) / self._spreads

    def _total(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self._groups, values), float)[self._groups]

    def response(self, within: Within) -> Floats:
        """Return the matrix that turns a small true `gamma` into the fitted one."""
        found = []
        for x in within.X.T:
            # Half the derivative of each variance, as the scales become 1 + gamma * x.
            rise = x * (1 - self._with_mean) - self._correlate(self.shares * x)
            rise += self._total(self.shares * self._with_mean * x)
            found.append(rise * self.factors / self._spreads @ within.shares)
        return np.transpose(found)


def correlator(persistence: Persistence, units: Indices, rows: Indices) -> Correlate:
    """Return the product with the errors' correlations.

    `rows` are in order of unit, and then of period. Any others count as independent.
    """
    multiply = persistence.multiplier(units[rows])

    def correlate(values: Floats) -> Floats:
        found = values.copy()
        found[rows] = multiply(values[rows])
        return found

    return correlate


def _by_halves(correlate: Correlate, halves: Indices) -> Correlate:
    """Return the same within each half. A unit's halves have successive codes."""
    is_odd = halves % 2 == 1
    return lambda values: np.where(
        is_odd, correlate(values * is_odd), correlate(values * ~is_odd)
    )


class Corrections:
    """The corrections of one panel, for errors that persist or not.

    Parameters
    ----------
    effects, halves : Effects
        The second has each level of the largest factor cut in two.
    within : Within
        The regression of the scale.

    Attributes
    ----------
    own_share : float
        The share that the average row has in the weight of its unit.
    """

    def __init__(self, effects: Effects, halves: Effects, within: Within) -> None:
        self._parts, self._within = (effects, halves), within
        whole, _ = cut = self._spreads(effects.largest)
        self._plain, self._by_periods = cut, [np.ones(1)] * 2
        if effects.largest:  # the periods outnumber the units
            self._plain = self._spreads(0)
            self._by_periods = [each.factors for each in cut]
        self.own_share, if_even = (
            float(np.average(shares, weights=within.weights))
            for shares in (whole.shares, 1 / whole.sizes)
        )
        self._unevenness = min((self.own_share / if_even - 1) / _UNEVEN, 1)

    def _spreads(self, term: int) -> list[Spreads]:
        return [Spreads(each.codes[term], self._within.weights) for each in self._parts]

    def _response(self, spreads: list[Spreads]) -> Floats:
        """Return `Spreads.response` for the jackknife."""
        whole, halved = (each.response(self._within) for each in spreads)
        return 2 * whole - halved

    @cached_property
    def _plain_response(self) -> Floats:
        return self._response(self._plain)

    def under(self, correlate: Correlate | None) -> Correction:
        """Return the correction for errors with these correlations, or with none."""
        spreads = self._plain
        found = plain = self._plain_response
        if correlate is not None:
            units, halves = (each.codes[0] for each in self._parts)
            spreads = [
                Spreads(units, self._within.weights, correlate),
                Spreads(halves, self._within.weights, _by_halves(correlate, halves)),
            ]
            found = self._response(spreads)
        # Under even weights the jackknife leaves next to nothing, and stands as it is.
        identity = np.eye(len(plain))
        wanted = plain + self._unevenness * (identity - plain)
        stretch = identity + np.linalg.pinv(found) @ (wanted - found)
        pairs = zip(spreads, self._by_periods, strict=True)
        return Correction([a.factors * b for a, b in pairs], stretch)

"""The bias that uneven weights and persistent errors leave in the model of the scale.

The jackknife assumes that a unit's effect takes the same share out of each of its
residuals. But a heavy row pulls the effect towards itself, and so does a row whose
error resembles many others. Such residuals are small for no reason of scale, which the
model would put down to their covariates. So each residual is first given the spread it
would have among even weights and independent errors. What the jackknife then leaves is
worked out from the weights and the errors' correlations: as a stretch in proportion to
the scale's slopes, and a bend in proportion to their square.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from qrlib.models.panel.location import Within
from qrlib.models.panel.spreads import Correlate, Spreads
from qrlib.solvers.effects import Effects
from qrlib.validation import Floats, Indices

# Weights count as wholly uneven once they raise a row's own share by this fraction.
_UNEVEN = 0.1
_LEAST_BEND = -0.2  # over the slopes; past -1/4, no true slopes would explain them


class Bend(NamedTuple):
    """Matrices that give the bias in the scale's slopes, and that in a small change."""

    whole: Floats
    marginal: Floats


@dataclass(frozen=True, eq=False)
class Correction:
    """How to correct ``q * gamma``.

    Attributes
    ----------
    factors : list of ndarray
        They multiply the residuals of whole units, and of halves.
    stretch : ndarray
        A matrix that multiplies the jackknife's result.
    spreads : Spreads
        Those within the levels of the largest factor.
    bend : callable or None
        From the stretched slopes of the scale, over its mean, to their `Bend`.
    """

    factors: list[Floats]
    stretch: Floats
    spreads: Spreads
    bend: Callable[[Floats], Bend] | None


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
        cut = self._spreads(effects.largest)
        self._by_largest = whole = cut[0]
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
        """Return the matrix that turns a small true `gamma` into the jackknife's."""
        whole, halved = spreads
        sizes = (2 * whole.response(x) - halved.response(x) for x in self._within.X.T)
        return np.transpose([each @ self._within.shares for each in sizes])

    @cached_property
    def _plain_response(self) -> Floats:
        return self._response(self._plain)

    def _bend(self, spreads: list[Spreads], stretch: Floats, gamma: Floats) -> Bend:
        """Return what persistence adds to large relative slopes `gamma`."""
        within = self._within
        x = within.X @ gamma
        whole, halved = (
            (a.bend(x) - b.bend(x)) @ within.shares
            for a, b in zip(spreads, self._plain, strict=True)
        )
        weighted = within.weights * x
        along = weighted @ within.X / (weighted @ x or 1)  # 1 for gamma itself
        bias = np.outer(stretch @ (2 * whole - halved), along)
        # The true slopes are t times these, and have t**2 times that bias. Together
        # they make up the fitted ones: t + t**2 * trace(bias) = 1.
        root = np.sqrt(1 + 4 * max(np.trace(bias), _LEAST_BEND))
        t = 2 / (1 + root)
        return Bend(t**2 * bias, 2 * t / root * bias)

    def under(self, correlate: Correlate | None, bends: bool = False) -> Correction:
        """Return the correction for errors with these correlations, or with none.

        The stretch serves small changes in scale. If it `bends`, large ones get more.
        """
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
        whole = self._by_largest if self._parts[0].largest else spreads[0]
        bend = partial(self._bend, spreads, stretch) if bends else None
        return Correction([a.factors * b for a, b in pairs], stretch, whole, bend)

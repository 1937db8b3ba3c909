"""How a panel's errors persist, given that their scale changes within a unit."""

from functools import partial

import numpy as np

from qrlib.inference.persistence import Persistence
from qrlib.models.panel.location import Location
from qrlib.models.panel.spreads import LEAST_SCALE, Correlate, Spreads
from qrlib.validation import Floats, Indices

_FURTHEST = 6  # the largest multiple that is tried
_CLOSE, _LEAST_SQUARES = 0.005, 1e-20  # tolerances


def find_persistence(location: Location, rows: Indices) -> Persistence:
    """Return that of the `rows`, which are in order of unit, and then of period.

    The scales need the persistence, which needs the scales. A second round settles it.
    """
    within, units = location.long, location.panel.effects.codes[0]
    resid, weights = within.remove(location.resid), within.weights
    first = Persistence(units[rows], resid[rows], weights[rows])
    if first.is_slight:
        return first
    spreads = Spreads(units, weights, correlator(first, units, rows))
    sizes = np.abs(resid) * spreads.factors / np.sqrt(1 - 1 / spreads.sizes.clip(2))
    sizes /= np.average(sizes, weights=weights)
    # The covariates and the other effects each move the scale within a unit.
    gamma, errors = within.fit(sizes)
    patterns = [within.X @ gamma]
    if len(location.panel.effects.codes) > 1:
        patterns.append(spreads.centred(sizes - patterns[0] - errors))
    scales = 1 + sum(each[rows] / spreads.shown(each) for each in patterns)
    return first.given(np.maximum(scales, LEAST_SCALE))


def likeliest_multiple(
    location: Location, rows: Indices, persistence: Persistence, gamma: Floats
) -> float:
    """Return the multiple, of 1 or more, of the relative slopes `gamma` that fits best.

    If errors persist, a very narrow row lies far from its unit's mean, and the size of
    its residual hides how narrow it is. How little it follows its neighbours does not.
    This maximises the restricted likelihood of normal errors, which sees both.
    """
    from scipy.optimize import minimize_scalar

    within, units = location.long, location.panel.effects.codes[0][rows]
    x, resid = (within.X @ gamma)[rows], within.remove(location.resid)[rows]
    resid, divide = resid / np.abs(resid).max(), persistence.divider(units)
    starts = np.flatnonzero(np.diff(units, prepend=-1))
    total = partial(np.add.reduceat, indices=starts)
    sizes = np.diff(starts, append=len(units))
    counted = total(within.weights[rows]) / sizes

    def misfit(multiple: float) -> float:
        inverses = 1 / (1 + multiple * x).clip(LEAST_SCALE)
        errors, by_mean = resid * inverses, divide(inverses)
        precision = total(inverses * by_mean)  # of each unit's effect
        squares = (
            total(errors * divide(errors)) - total(errors * by_mean) ** 2 / precision
        )
        spread = (sizes - 1) * np.log(squares.clip(_LEAST_SQUARES))
        return float(
            counted @ (spread + np.log(precision) - 2 * total(np.log(inverses)))
        )

    options = {"xatol": _CLOSE}
    best = minimize_scalar(misfit, bounds=(1, _FURTHEST), options=options).x
    # A scale that is cut off takes only part of that multiple.
    return max(float((best * x).clip(LEAST_SCALE - 1) @ x / (x @ x)), 1)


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

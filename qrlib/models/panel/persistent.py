"""How a panel's errors persist, given that their scale changes within a unit."""

import numpy as np

from qrlib.inference.persistence import Persistence
from qrlib.models.panel.location import Location
from qrlib.models.panel.spreads import LEAST_SCALE, Correlate, Spreads
from qrlib.validation import Floats, Indices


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

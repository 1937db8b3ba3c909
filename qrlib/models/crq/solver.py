"""Quantiles of a right-censored response, by following the fit as tau rises.

Peng and Huang's equation balances the events that the fit has passed against the
events that it should have passed. When tau rises by ``dtau``, every row still above
the fit, censored or not, is at risk and adds ``dtau / (1 - tau)`` expected events.

So a fit that rests on an event uses that row up little by little, at a rate set by
the rows at risk. When nothing is left of it, one simplex step takes the fit to the
next row. A censored row has nothing to use up: the fit passes it at once, unless it
is needed to keep the balance.

The walk ends when the fit rests on a censored row and could rise from it without
coming nearer to, or farther from, any event above. From there on only lower bounds
would hold it in place, so the data do not identify higher quantiles. A line can dodge
that end by tilting onto the last few events at one edge of the data, so the walk also
ends once few events are left and the average fitted value lies past every observation.

Every step is taken at its exact level, so there is no grid of levels to choose.
"""

from typing import NamedTuple

import numpy as np

from qrlib.models.crq.rows import CensoredRows
from qrlib.models.crq.walk import CensoredWalk
from qrlib.progress import progress
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.solvers.refits.walk import MILESTONES
from qrlib.validation import Floats, Indices

# Tolerance: a level is read this far below itself, so a step counts from above it.
HAIR = 1e-10


class CensoredFits(NamedTuple):
    """How far the quantiles could be followed.

    Attributes
    ----------
    bases : ndarray of int, shape (levels, p)
        The rows that each level's fit passes through; the last fit if past `limit`.
    limit : float
        The level reached. If the walk ended early, no higher one is identified.
    ray : ndarray or None
        If it ended early, a direction in which no event holds the fit, or zeros.
    """

    bases: Indices
    limit: float
    ray: Floats | None


class CensoredProblem(CensoredRows):
    """Censored data whose quantiles can be followed.

    Examples
    --------
    Kaplan and Meier's distribution function reaches 1/4 at time 1 and 5/8 at time 3.

    >>> event = np.array([True, False, True, False])
    >>> data = CensoredProblem(np.ones((4, 1)), np.array([1.0, 2, 3, 4]), event)
    >>> fits = data.follow(np.array([0.25, 0.5, 0.9]))
    >>> data.params(fits.bases[:2]).ravel(), round(fits.limit, 6)
    (array([1., 3.]), 0.625)
    """

    def follow(self, taus: Floats, weights: Floats | None = None) -> CensoredFits:
        """Return the fits at the rising levels `taus`; `weights` come from `merge`."""
        weights = self.weights if weights is None else weights
        bases: list[Indices] = []
        ahead = (taus[::-1] - HAIR).tolist()
        with (
            solver_arithmetic(self.X),
            progress("Following tau", MILESTONES) as advance,
        ):
            walk = CensoredWalk(self, weights)
            for end, basis, ray in walk.vertices(advance, taus[-1]):
                while ahead and (ahead[-1] <= end or ray is not None):
                    bases.append(basis.copy())
                    ahead.pop()
                if not ahead:
                    break
        return CensoredFits(np.array(bases), float(end), ray)

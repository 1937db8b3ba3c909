"""The rows of a fit with absorbed effects, as inference on its other columns sees them.

By the Frisch-Waugh-Lovell theorem, the slopes behave as in a model without the effects
whose columns are what the effects leave of the covariates. For a quantile that
regression is weighted by each row's density. So nothing here is dense in the effects.
"""

import copy
from typing import Self

import numpy as np
from scipy import linalg

from qrlib.inference.sample import Quantile, Sample
from qrlib.solvers.effects import Effects
from qrlib.validation import Floats, Indices

_LEAST_DENSITY = 1e-9  # tolerance: of the greatest, so that every effect has some


class AbsorbedSample(Sample):
    """A `Sample` whose `Z` is made of what some effects leave of `X`.

    Parameters
    ----------
    X, y, weights
        As for `Sample`.
    effects : Effects
    within : ndarray
        What weighted least squares on the effects leaves of `X`.

    Attributes
    ----------
    hessian : ndarray
        In a sample from `under`, what each row adds to the Hessian of its effects.
    """

    hessian: Floats

    def __init__(
        self,
        X: Floats,
        y: Floats,
        weights: Floats | None,
        effects: Effects,
        within: Floats,
    ) -> None:
        super().__init__(within, y, weights)
        self.X, self.effects, self.absorbed = X, effects, effects.rank

    def within(self, values: Floats) -> Floats:
        """Return what weighted least squares on the effects leaves of the `values`."""
        return self.effects.remove(values, self.weights)

    def under(self, density: Floats) -> Self:
        """Return the sample with the effects removed by this density's weights."""
        level, own = copy.copy(self), self.weigh(np.ones(self.n))[:, None]
        level.hessian = self._curvatures(density)
        level.Z = own * self.effects.remove(self.Z / own, level.hessian)
        level.gram_root = linalg.cholesky(level.Z.T @ level.Z, lower=True)
        return level

    def effect_variances(self, density: Floats) -> Floats:
        """Add up the variances of each row's effects, as if each were fitted alone."""
        squares, curvatures = (
            self.weigh(np.ones(self.n)) ** 2,
            self._curvatures(density),
        )
        variances = np.zeros(self.n)
        for codes in self.effects.codes:
            errors = np.sqrt(np.bincount(codes, squares)) / np.bincount(
                codes, curvatures
            )
            variances += errors[codes] ** 2
        return squares * variances

    def shared_levels(self) -> tuple[Indices, int]:
        """Return the sizes of the levels with several rows, and how many rows count.

        The fit passes through a level's only row, which so plays no part.
        """
        sizes = np.concatenate([np.bincount(codes) for codes in self.effects.codes])
        return sizes[sizes > 1], self.n - int(np.count_nonzero(sizes == 1))

    def hessian_for(self, inverse: Floats) -> Floats:
        """Return `hessian`, in the units of the slopes' `inverse` Hessian."""
        gram = self.gram(self.hessian / self.weigh(np.ones(self.n)) ** 2)
        return self.hessian * self.p / np.trace(inverse @ gram)

    def tied_share(self, fit: Quantile) -> float:
        """Return the share of the spare rows on a fit that the effects do not need."""
        return 1 - self.absorbed / max(len(fit.on_fit) - self.p, self.absorbed)

    def _curvatures(self, density: Floats) -> Floats:
        """Return how much each row adds to the Hessian of its effects."""
        each = self.weigh(self.weigh(density))
        return np.maximum(each, _LEAST_DENSITY * (each.max() or 1))

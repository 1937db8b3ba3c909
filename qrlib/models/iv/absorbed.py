"""Inference with effects after a ``|``.

Each effect rests on few rows, and its noise biases the test's score. Cutting each unit
in two about doubles that bias, so the change estimates it: the half-panel jackknife.
The default sets take that change out of the score, and count its noise.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qrlib.errors import CollinearError
from qrlib.inference.absorbed import AbsorbedSample
from qrlib.inference.cautions import Gap, short_panel
from qrlib.inference.groups import Group
from qrlib.inference.methods import Method
from qrlib.inference.robust import estimate_curvature, robust_sandwich
from qrlib.inference.sample import Quantile, Sample
from qrlib.inference.sandwich import Influence, sandwich
from qrlib.models.fit.absorbed import cut_in_two
from qrlib.models.iv.inference import IvEstimation, IvInfluence
from qrlib.models.iv.profile import Profile
from qrlib.models.iv.trials import Regression
from qrlib.solvers import Solution
from qrlib.validation import Floats, Indices

_TOO_BIASED = 2.0  # standard errors; the jackknife may miss a third of the bias


class _Change(NamedTuple):
    """What cutting each unit in two does to the fit at the estimated effects.

    Attributes
    ----------
    dual, slopes : ndarray
        The change in each row's dual, and in the exogenous coefficients.
    noise : float
        How many times noisier the score is once that change is taken out.
    """

    dual: Floats
    slopes: Floats
    noise: float


class AbsorbedIvEstimation(IvEstimation):
    """The sampling distribution once the effects are taken out of every column."""

    sample: AbsorbedSample

    @cached_property
    def _densities(self) -> list[Floats]:
        return [self._density(fit) for fit in self.fits]

    def _density(self, fit: Quantile) -> Floats:
        """Return that of `rq` with effects, whose kernel allows for their errors."""
        level = estimate_curvature(self.sample, fit)
        assert isinstance(level.sample, AbsorbedSample)
        return level.sample.hessian_for(level.inverse) / self.system.weights**2

    def _instruments(self) -> Sample:
        sample, columns = self.sample, np.hstack([self.system.X, self.system.predicted])
        within = sample.within(columns)
        return AbsorbedSample(columns, sample.y, sample.weights, sample.effects, within)

    @cached_property
    def _influences(self) -> list[Influence]:
        """Rescale the kernel's, which the effects' errors blur.

        The estimate is also an exact fit on the instruments. That fit's errors can be
        measured on its score, as `rq` does, and a linear map takes them to ours.
        """
        instruments, found = self._instruments(), list[Influence]()
        skip = np.zeros((instruments.p, 1), dtype=bool)
        for fit, density in zip(self.fits, self._densities, strict=True):
            theirs = Influence(instruments, density)
            measured = robust_sandwich(instruments, [fit], None, skip).std_errors()
            factors = measured / sandwich(instruments, [fit], [theirs]).std_errors()
            ours = IvInfluence(self.sample, instruments, density)
            ours.matrix @= np.linalg.solve(theirs.matrix, factors * theirs.matrix)
            found.append(ours)
        return found

    @cached_property
    def _changes(self) -> list[_Change]:
        """The jackknife at each level; nothing if the effects are too few to matter."""
        sample, system, found = self.sample, copy.copy(self.system), []
        if not sample.has_many(sample.absorbed):
            return []
        system.effects = cut_in_two(sample.effects, system.X, system.y)
        try:
            halves = Regression(system)
        except CollinearError:  # a covariate varies only from one half to the other
            return []
        for k, fit in enumerate(self.fits):
            alpha = fit.params[system.endogenous]
            whole = super()._trials(k)(alpha)
            cut = halves.at_level(fit.tau, alpha, whole.resid)(alpha)
            slopes = cut.params[system.effects.rank :] - whole.params[sample.absorbed :]
            dual = cut.dual - whole.dual
            noise = np.linalg.norm(whole.dual - dual) / np.linalg.norm(whole.dual)
            found.append(_Change(dual, slopes, float(noise)))
        return found

    def _trials(self, k: int) -> Callable[[Floats], Solution]:
        """Take the jackknife's change out of every trial."""
        plain = super()._trials(k)
        if not self._changes:
            return plain
        dual, slopes, _ = self._changes[k]
        params = np.pad(slopes, (self.sample.absorbed, 0))

        def corrected(alpha: Floats) -> Solution:
            fit = plain(alpha)
            return replace(fit, params=fit.params - params, dual=fit.dual - dual)

        return corrected

    def profile(
        self, k: int, j: int, roots: Floats, cluster: Indices | None
    ) -> Profile:
        """Count the jackknife's noise in the other coefficients' errors too."""
        noise = self._changes[k].noise if self._changes else 1.0
        return super().profile(k, j, roots * noise, cluster)

    @cached_property
    def biases(self) -> list[Floats]:
        """The jackknife's estimate, for the methods that do not invert the test.

        A new search could leap to another root, so the effects take just one step.
        """
        system, found = self.system, []
        for (dual, slopes, _), each in zip(
            self._changes, self._influences, strict=False
        ):
            step = each.matrix @ (dual / system.weights @ each.sample.Z)
            step[system.exogenous] += slopes
            found.append(step)
        return [np.column_stack(found)] if found else []

    def gaps(self, k: int, groups: Sequence[Group], method: Method) -> Iterator[Gap]:
        """Withhold a level for which the units are too short, as `rq` does."""
        sample, tau = self.sample, self.fits[k].tau
        yield from short_panel(*sample.shared_levels(), tau, sample.p, "a central tau")
        yield from super().gaps(k, groups, method)
        for bias in self.biases:
            errors = self.covariance(None).std_errors()
            yield Gap(
                np.abs(bias[:, k]) > _TOO_BIASED * errors[:, k],
                "the noise in so many effects biases it by two standard errors or more",
            )

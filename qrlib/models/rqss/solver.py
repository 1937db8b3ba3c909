"""Additive quantile splines, by growing the set of knots.

With a knot at every distinct x the programme is huge, and it is ill-conditioned
wherever two values nearly meet. But the optimum bends at few of them. So solve with
a few knots, ask the dual where another would pay, and repeat until none would.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qrlib.errors import SolverError
from qrlib.loss import check_loss
from qrlib.models.rqss.terms import Block, Curve, Term, stack
from qrlib.solvers import solve
from qrlib.solvers.numerics.arrays import noise
from qrlib.validation import Floats, Indices

# A neighbouring fit with fewer pieces than this is a better start than a grid.
_FEW_PIECES = 25
_MANY_TIES = 20
_UNPROVED = (
    "The solver could not prove the curves optimal within rounding error. Use a larger "
    "lam, or round covariate values that almost coincide."
)


@dataclass(frozen=True)
class AdditiveSolution:
    """The optimum of an `AdditiveProblem` at one level and one penalty a term.

    Attributes
    ----------
    params : ndarray
        Coefficients of the linear columns, the intercept first.
    curves : tuple of Curve
        One for each term, with weighted mean zero and a knot only where it bends.
    lams : ndarray
        The penalty of each term.
    edf : ndarray
        Degrees of freedom of each curve: its pieces, less those held flat.
    resid, dual : ndarray
        One for each row. The residual is exactly 0 where the fit meets the point.
    loss, objective : float
        The weighted check loss, without and with the penalties.
    """

    params: Floats
    curves: tuple[Curve, ...]
    lams: Floats
    edf: Indices
    resid: Floats
    dual: Floats
    loss: float
    objective: float

    @property
    def total_edf(self) -> int:
        """The degrees of freedom of the curves and the linear columns together."""
        return len(self.params) + int(self.edf.sum())

    def predict(self, X: Floats, smooth_x: Floats) -> Floats:
        """Return the fit at linear columns `X` and one column of `smooth_x` a term."""
        parts = (curve(x) for curve, x in zip(self.curves, smooth_x.T, strict=True))
        return X @ self.params + sum(parts)


class AdditiveProblem:
    """Check loss plus ``lam / 2`` times the total variation of each term's slope.

    Parameters
    ----------
    X : ndarray
        Linear columns, the first all ones. Beside the terms' covariates they must
        have full column rank.
    terms : sequence of Term
        The covariates that get a curve.
    y : ndarray
        The response.

    Examples
    --------
    >>> x = np.arange(5.0)
    >>> problem = AdditiveProblem(np.ones((5, 1)), [Term(x)], abs(x - 2))
    >>> solution = problem.solve(0.5, np.array([0.1]), np.ones(5))
    >>> solution.curves[0].knots, round(solution.objective, 9)
    (array([0., 2., 4.]), 0.1)
    """

    def __init__(self, X: Floats, terms: Sequence[Term], y: Floats) -> None:
        self.X, self.terms, self.y = X, terms, y
        # Bends are differences of heights, so a large offset would cost them digits.
        self._offset = float(np.median(y))
        distances = abs(y[y != self._offset] - self._offset)
        self._spread = float(np.median(distances)) if len(distances) else 1.0
        self._centres = np.median(X[:, 1:], axis=0)

    def solve(
        self,
        tau: float,
        lams: Floats,
        weights: Floats,
        start: AdditiveSolution | None = None,
    ) -> AdditiveSolution:
        """Return the optimum, beginning from the knots and heights of `start`."""
        knots = [
            term.first_knots(lam / weights.sum())
            for term, lam in zip(self.terms, lams, strict=True)
        ]
        if start is not None and start.edf.sum() < _FEW_PIECES:
            knots = self._knots_of(start)
        solution, proved = self._grow(knots, tau, lams, weights, start, _MANY_TIES)
        if not proved:
            solution = self._break_ties(solution, tau, weights)
        roughness = [curve.roughness for curve in solution.curves]
        objective = float(solution.loss + lams @ roughness / 2)
        slack = 1e-6 * (objective + _typical(tau, weights) * self._spread)
        if objective > solution.objective + slack:
            raise SolverError(_UNPROVED)
        return replace(solution, objective=objective)

    def _grow(
        self,
        knots: list[Indices],
        tau: float,
        lams: Floats,
        weights: Floats,
        start: AdditiveSolution | None,
        most_ties: float = np.inf,
    ) -> tuple[AdditiveSolution, bool]:
        """Add knots until the fit is proved optimal, or it has too many ties."""
        typical_dual = _typical(tau, weights)
        # A knot is dropped at most once, so the loop ends.
        dropped = [np.zeros(len(term.values), dtype=bool) for term in self.terms]
        while True:
            start, pulls = self._solve_on(knots, tau, lams, weights, start)
            missing = [
                term.missing_knots(k, pull, lam, typical_dual)
                for term, k, pull, lam in zip(
                    self.terms, knots, pulls, lams, strict=True
                )
            ]
            if start.objective == 0 or not any(map(len, missing)):
                return start, True
            if np.count_nonzero(start.resid == 0) > start.total_edf + most_ties:
                return start, False
            for j, used in enumerate(self._knots_of(start)):
                keep = np.isin(knots[j], used) | dropped[j][knots[j]]
                dropped[j][knots[j][~keep]] = True
                knots[j] = np.union1d(knots[j][keep], missing[j])

    def _break_ties(
        self, fit: AdditiveSolution, tau: float, weights: Floats
    ) -> AdditiveSolution:
        """Return the optimum of a fit that meets many points, such as ratings.

        Its dual is far from unique, and most choices call for knots that gain nothing.
        So take the knots and the dual from a slightly shaken response. That dual is
        feasible for any response, so it bounds the true objective from below.
        """
        shake = noise(len(self.y)) - 0.5
        rounding = 1e-12 * self._spread * weights.sum()
        for size in 1e-4, 1e-6, 1e-8:
            shaken = AdditiveProblem(
                self.X, self.terms, self.y + size * self._spread * shake
            )
            guide, _ = shaken._grow(self._knots_of(fit), tau, fit.lams, weights, fit)
            fit, _ = self._solve_on(
                self._knots_of(guide), tau, fit.lams, weights, guide
            )
            gap = fit.objective - (self.y - self._offset) @ guide.dual
            if gap <= 1e-7 * fit.objective + rounding:
                return replace(fit, dual=guide.dual)
        raise SolverError(_UNPROVED)

    def _knots_of(self, solution: AdditiveSolution) -> list[Indices]:
        pairs = zip(self.terms, solution.curves, strict=True)
        return [np.searchsorted(term.values, curve.knots) for term, curve in pairs]

    def straightening_penalties(self, tau: float, weights: Floats) -> Floats:
        """Return a penalty for each term at which all the curves are straight."""
        ends = [term.spread_knots(2) for term in self.terms]
        _, pulls = self._solve_on(ends, tau, np.zeros(len(ends)), weights, None)
        # A bend pays if its pull exceeds lam / 2; the margin keeps clear of a tie.
        return np.array([2.5 * abs(pull).max() for pull in pulls])

    def _solve_on(
        self,
        knots: list[Indices],
        tau: float,
        lams: Floats,
        weights: Floats,
        start: AdditiveSolution | None,
    ) -> tuple[AdditiveSolution, list[Floats]]:
        """Return the optimum on these knots, and each term's `Term.pull`."""
        n = len(self.y)
        offsets = np.cumsum([0, *map(len, knots)])
        # Even with no penalty, a trace of one must share a shape out between terms.
        least = 1e-9 * _typical(tau, weights)
        blocks = [self._observations(knots, offsets, tau, weights)]
        for term, k, lam, offset in zip(self.terms, knots, lams, offsets, strict=False):
            for block in term.bend_rows(k, lam, least), term.slope_rows(k):
                blocks.append(block._replace(columns=block.columns + offset))
        # The first curve stands in for the intercept; the others start at zero.
        free = np.ones(offsets[-1] + len(self._centres), dtype=bool)
        free[offsets[1:-1]] = False
        design = stack(blocks, len(free))
        found = solve(
            design if free.all() else design[:, free],
            np.r_[self.y - self._offset, np.zeros(design.shape[0] - n)],
            np.concatenate([block.above for block in blocks]),
            np.concatenate([block.below for block in blocks]),
            start=None if start is None else self._variables(start, knots)[free],
        )
        variables = np.zeros(len(free))
        variables[free] = found.params
        *heights, slopes = np.split(variables, offsets[1:])
        ends = np.cumsum([len(block.above) for block in blocks])[:-1]
        resid, *shape_resids = np.split(found.resid, ends)
        dual, *shape_duals = np.split(found.dual, ends)

        intercept, curves, edf = self._offset - self._centres @ slopes, [], []
        for j, term in enumerate(self.terms):
            bends, rises = shape_resids[2 * j : 2 * j + 2]
            places = term.values[knots[j]]
            used = _corners(places, heights[j], bends, 1e-9 * self._spread)
            places, levels = places[used], heights[j][used]
            mean = np.average(np.interp(term.x, places, levels), weights=weights)
            intercept += mean
            curves.append(Curve(places, levels - mean))
            sloping = rises != 0 if term.direction else True
            edf.append(np.count_nonzero(used[:-1] & sloping))
        loss = weights @ check_loss(resid, tau)
        solution = AdditiveSolution(
            np.r_[intercept, slopes],
            tuple(curves),
            lams,
            np.array(edf),
            resid,
            dual,
            float(loss),
            float(found.loss),
        )
        return solution, [
            term.pull(knots[j], dual, *shape_duals[2 * j : 2 * j + 2])
            for j, term in enumerate(self.terms)
        ]

    def _observations(
        self, knots: list[Indices], offsets: Indices, tau: float, weights: Floats
    ) -> Block:
        """Return the data's rows: every term's hats, then the linear columns."""
        hats = [term.hats(k) for term, k in zip(self.terms, knots, strict=True)]
        linear = self.X[:, 1:] - self._centres
        columns = [hat[0] + offset for hat, offset in zip(hats, offsets, strict=False)]
        last = offsets[-1] + np.arange(linear.shape[1])
        return Block(
            np.hstack([*columns, np.broadcast_to(last, linear.shape)]),
            np.hstack([*(hat[1] for hat in hats), linear]),
            above=tau * weights,
            below=(1 - tau) * weights,
        )

    def _variables(self, solution: AdditiveSolution, knots: list[Indices]) -> Floats:
        """Return `solution` as the variables of the programme on `knots`."""
        first, *others = (
            curve(term.values[k])
            for curve, term, k in zip(solution.curves, self.terms, knots, strict=True)
        )
        intercept, slopes = solution.params[0], solution.params[1:]
        first += intercept - self._offset + self._centres @ slopes
        first += sum(heights[0] for heights in others)
        return np.concatenate([first, *(h - h[0] for h in others), slopes])


def _typical(tau: float, weights: Floats) -> float:
    """Return the size of most rows' duals."""
    return min(tau, 1 - tau) * float(np.median(weights))


def _corners(
    places: Floats, heights: Floats, bends: Floats, slack: float
) -> np.ndarray:
    """Mark the knots that the curve needs: both ends, and those where it bends.

    A bend shared by two knots that nearly meet can round to zero at both.
    """
    used = np.r_[True, bends != 0, True]
    while True:
        miss = abs(np.interp(places, places[used], heights[used]) - heights)
        if miss.max() <= slack + 1e-12 * abs(heights).max():
            return used
        used[miss.argmax()] = True

"""Choose the penalty of each spline term.

A term's path starts where its curve is straight and halves the penalty, each fit
starting from the last, until the curve is clearly too rough.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qrlib.loss import check_loss
from qrlib.models.rqss.solver import AdditiveProblem, AdditiveSolution
from qrlib.validation import Floats

FOLDS = 5
_SWEEPS = 2
# A path goes on until its degrees of freedom are twice the best one's plus this.
_PATIENCE = 10
_WILD = 50  # times the median size of the first fit's residuals

Criterion = Callable[[Floats], tuple[float, Floats]]


class PenaltyPath(NamedTuple):
    """The penalties tried for one term, largest first, with the others held fixed."""

    lam: Floats
    edf: Floats
    score: Floats


def schwarz(mean_loss: float, n: float, tau: float, edf: int) -> float:
    """Return ``-2 llf + edf log(n)``, for asymmetric Laplace errors."""
    with np.errstate(divide="ignore"):
        misfit = 2 * n * (1 + np.log(mean_loss / (tau * (1 - tau))))
    return misfit + edf * np.log(n)


class Schwarz:
    """Schwarz's criterion, among fits with no more bends than the tail has points.

    The criterion falls without end as a fit comes to pass through every point.
    """

    def __init__(self, problem: AdditiveProblem, tau: float, weights: Floats) -> None:
        self.problem, self.tau, self.weights = problem, tau, weights
        self.last: AdditiveSolution | None = None

    def __call__(self, lams: Floats) -> tuple[float, Floats]:
        """Return the criterion and each term's degrees of freedom."""
        fit = self.problem.solve(self.tau, lams, self.weights, self.last)
        if self.last is None:
            self.cap = _cap(fit.resid)
            self.n = _effective_rows(abs(fit.resid).clip(max=self.cap), self.weights)
        self.last = fit
        if (fit.edf - 1).sum() > self.n * min(self.tau, 1 - self.tau):
            return np.inf, fit.edf.astype(float)
        losses = self.weights * check_loss(
            fit.resid.clip(-self.cap, self.cap), self.tau
        )
        score = schwarz(losses.mean(), self.n, self.tau, fit.total_edf)
        return score, fit.edf.astype(float)


def _cap(resid: Floats) -> float:
    """Return the size at which to cut residuals, lest one wild row swamp a score."""
    sizes = abs(resid[resid != 0])
    return _WILD * float(np.median(sizes)) if len(sizes) else np.inf


def _effective_rows(sizes: Floats, weights: Floats) -> float:
    """Return how many equally weighted rows would give as steady a loss.

    Survey weights make the rows' losses more uneven; precision weights do not.
    """
    if not sizes.any():
        return len(sizes)
    plain, weighted = (part / part.sum() for part in (sizes, weights * sizes))
    return len(sizes) * min(1.0, float(plain @ plain / (weighted @ weighted)))


class CrossValidation:
    """The mean check loss of rows that were held out, a fifth at a time."""

    def __init__(self, problem: AdditiveProblem, tau: float, weights: Floats) -> None:
        self.problem, self.tau, self.weights = problem, tau, weights
        # Sorting first makes the folds the same in whatever order the rows come.
        order = np.lexsort([problem.y, *(term.x for term in problem.terms)])
        self.fold = np.empty_like(order)
        self.fold[order] = np.random.default_rng(0).permutation(len(order)) % FOLDS
        self.last: list[AdditiveSolution | None] = [None] * FOLDS
        self.cap: float | None = None

    def __call__(self, lams: Floats) -> tuple[float, Floats]:
        """Return the criterion and each term's mean degrees of freedom."""
        held_out, edf = np.empty(len(self.fold)), np.zeros(len(lams))
        for k in range(FOLDS):
            # Held-out rows keep a trace of weight, so no fold loses a rare level.
            weights = np.where(self.fold == k, 1e-9, 1) * self.weights
            fit = self.problem.solve(
                self.tau, lams * (1 - 1 / FOLDS), weights, self.last[k]
            )
            self.last[k] = fit
            held_out[self.fold == k] = fit.resid[self.fold == k]
            edf += fit.edf / FOLDS
        self.cap = self.cap or _cap(held_out)
        losses = check_loss(held_out.clip(-self.cap, self.cap), self.tau)
        return np.average(losses, weights=self.weights), edf


CRITERIA: dict[str, Callable[..., Criterion]] = {"sic": Schwarz, "cv": CrossValidation}


def select_penalties(
    problem: AdditiveProblem, tau: float, weights: Floats, lams: Floats, method: str
) -> tuple[Floats, dict[int, PenaltyPath]]:
    """Return `lams` with each NaN replaced by its best value, and those terms' paths.

    With several terms to choose for, each is chosen in turn, twice over.
    """
    open_terms = np.flatnonzero(np.isnan(lams)).tolist()
    if not open_terms:
        return lams, {}
    criterion = CRITERIA[method](problem, tau, weights)
    largest = problem.straightening_penalties(tau, weights)
    lams, paths = np.where(np.isnan(lams), largest / 16, lams), {}
    for _ in range(_SWEEPS if len(open_terms) > 1 else 1):
        for j in open_terms:
            # Below this, a bend costs so little that the curve joins up the points.
            gap = np.median(np.diff(problem.terms[j].values))
            smallest = gap * min(tau, 1 - tau) * np.median(weights) / 4
            path = _walk(criterion, lams.copy(), j, largest[j], smallest)
            lams[j], paths[j] = path.lam[np.argmin(path.score)], path
    return lams, paths


def _walk(
    criterion: Criterion, lams: Floats, j: int, largest: float, smallest: float
) -> PenaltyPath:
    """Return the path of term `j`."""
    steps = []
    lams[j] = largest
    while True:
        score, edf = criterion(lams)
        steps.append((lams[j], edf[j], score))
        _, best_edf, _ = min(steps, key=lambda step: step[2])
        lams[j] /= 2
        if edf[j] > 2 * best_edf + _PATIENCE or lams[j] < smallest:
            return PenaltyPath(*np.transpose(steps))

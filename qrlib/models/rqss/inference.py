"""Standard errors for an additive spline fit.

The fit is not a smooth function of the data, so it has no sandwich of its own. We
borrow that of a stand-in: curves on a fixed grid, with a quadratic penalty on their
bends that leaves each about the same degrees of freedom. The penalty also enters the
middle of the sandwich, as an allowance for the bias of smoothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from qrlib.inference.cautions import Gap, Group, find_gaps
from qrlib.inference.density import hall_sheather
from qrlib.inference.estimation import Estimation
from qrlib.inference.methods import Method
from qrlib.inference.sample import Sample
from qrlib.inference.sandwich import cluster_totals, level_correlation
from qrlib.inference.uncertainty import Uncertainty
from qrlib.matrices import Sparse, to_dense
from qrlib.models.rqss.solver import AdditiveProblem, AdditiveSolution
from qrlib.models.rqss.terms import as_sparse, locate
from qrlib.solvers.numerics.gram import cross_product
from qrlib.validation import Floats, Indices, Mask

_SPREAD_EDF = 3  # of each term, in the model of the residuals' spread


class AdditiveEstimation(Estimation):
    """The sampling distribution of the linear coefficients and the curves' heights.

    The cautions are those of the model in which every curve is straight.
    """

    methods = ("sandwich", "boot")
    allows_for = "penalised curves"

    def __init__(
        self,
        grid: "Grid",
        taus: Floats,
        solutions: Sequence[AdditiveSolution],
        columns: Sequence[str],
        terms: Mapping[str, slice],
        noncrossing: bool,
    ) -> None:
        problem = grid.problem
        sample = Sample(problem.straight, problem.y, grid.weights)
        levels = zip(taus.tolist(), solutions, strict=True)
        fits = [sample.quantile(tau, grid.heights(s), s.resid) for tau, s in levels]
        super().__init__(sample, fits, columns, terms)
        self.grid, self.taus, self.solutions = grid, taus, solutions
        self.noncrossing = noncrossing
        self.owners = np.repeat(
            range(sample.p), np.diff([*range(grid.starts[0]), *grid.starts])
        )

    def size(self, k: int) -> float:
        """Return the degrees of freedom of the fit at level number `k`."""
        return self.solutions[k].total_edf

    def refit(self, weights: Floats) -> Floats:
        """Refit with the same penalties."""
        weights = weights * self.grid.largest_weight
        penalties = [solution.lams for solution in self.solutions]
        fits = self.grid.problem.solve_levels(
            self.taus, penalties, weights, self.noncrossing, self.solutions
        )
        return np.column_stack([self.grid.heights(fit) for fit in fits])

    def gaps(self, k: int, groups: Sequence[Group], method: Method) -> Iterator[Gap]:
        """Yield the usual reasons, and that of a curve that follows the points."""
        fit, edf, grid = self.fits[k], self.solutions[k].edf, self.grid
        # Each bend lets the fit meet one more point, which is therefore no tie.
        copies = len(fit.on_fit) / len(np.unique(self.sample.X[fit.on_fit], axis=0))
        bends = int((edf - 1).clip(0).sum() * copies)
        needed = np.random.default_rng(0).permutation(fit.on_fit)[:bends]
        resid = fit.weighted_resid.copy()
        resid[needed] = 1.0
        rest = replace(fit, weighted_resid=resid, on_fit=np.flatnonzero(resid == 0))
        yield from find_gaps(self.sample, rest, groups)
        sizes = zip(grid.points, edf, grid.problem.terms, strict=True)
        outgrown = any(len(points) <= df < len(t.values) for points, df, t in sizes)
        if outgrown or 2 * len(fit.on_fit) > len(resid):
            reason = "the fit follows the points too closely. Use a larger lam"
            yield Gap(np.ones(self.sample.p, dtype=bool), reason)

    def analytic(self, method: Method, skip: Mask) -> tuple[Uncertainty, list[Gap]]:
        """Return the sandwich of the quadratically penalised fit."""
        return self.grid.uncertainty(self.taus, self.solutions, method.cluster), []


class Grid:
    """The linear coefficients, then each centred curve's heights at fixed points.

    Parameters
    ----------
    problem : AdditiveProblem
    weights : ndarray
        All positive.
    """

    def __init__(self, problem: AdditiveProblem, weights: Floats) -> None:
        self.problem, self.weights = problem, weights / weights.mean()
        self.largest_weight = weights.max()
        n, p = problem.X.shape
        count = max(50, int(10 * np.cbrt(n)))
        knots = [term.spread_knots(count) for term in problem.terms]
        pairs = list(zip(problem.terms, knots, strict=True))
        self.points = [term.values[k] for term, k in pairs]
        self.starts = np.cumsum([p, *map(len, knots)])
        self.size = int(self.starts[-1])
        self._bends = [as_sparse([term.bend_rows(k, 0)], len(k)) for term, k in pairs]
        self._hats = [
            _hats(points, term.x)
            for points, term in zip(self.points, problem.terms, strict=True)
        ]
        # To fit, hold each curve's first height at zero; afterwards, centre it.
        linear = Sample(problem.X, problem.y)
        self._basis = sparse.hstack(
            [sparse.csr_array(linear.Z), *(hats[:, 1:] for hats in self._hats)], "csr"
        )
        self._means = [self.weights @ hats / n for hats in self._hats]
        centring = [np.eye(len(mean))[:, 1:] - mean[1:] for mean in self._means]
        self._transform = linalg.block_diag(linear.transform, *centring)
        self._transform[0, p:] = np.concatenate([mean[1:] for mean in self._means])

    def heights(self, fit: AdditiveSolution) -> Floats:
        """Return a fit's coefficients and heights, centred as the original rows are."""
        params, curves = fit.params.copy(), []
        for curve, points, mean in zip(
            fit.curves, self.points, self._means, strict=True
        ):
            heights = curve(points)
            params[0] += mean @ heights
            curves.append(heights - mean @ heights)
        return np.concatenate([params, *curves])

    def curve_rows(self, term: int, x: Floats) -> Sparse:
        """Return the combinations of `heights` that give a curve at `x`."""
        everything = sparse.eye_array(self.size, format="csr")
        own = everything[slice(*self.starts[term : term + 2])]
        return _hats(self.points[term], x) @ own

    def uncertainty(
        self,
        taus: Floats,
        solutions: Sequence[AdditiveSolution],
        cluster: Indices | None,
    ) -> Uncertainty:
        """Return the sampling distribution of the coefficients at all levels."""
        values, vectors = np.linalg.eigh(_gram(self._basis, self.weights**2))
        noise = vectors * np.sqrt(values.clip(0))
        roots = []
        for tau, solution in zip(taus, solutions, strict=True):
            sparsity = self._sparsity(solution.resid, tau)
            typical = sparsity.min() / np.mean(sparsity.min() / sparsity)
            stiffness = self.weights * (typical / sparsity)
            # Two more degrees of freedom allow for bends that the fit left out.
            penalty = self._penalty(stiffness, solution.edf + 2)
            hessian = _gram(self._basis, stiffness) + penalty.T @ penalty
            bias = penalty.T * np.sqrt(np.mean(self.weights**2))
            if cluster is not None:
                scores = (
                    self.weights * (tau - (solution.resid < 0)) * (solution.resid != 0)
                )
                totals = cluster_totals(self._basis, scores, cluster)
                noise = to_dense(totals).T / np.sqrt(tau * (1 - tau))
            root = self._transform @ np.linalg.solve(hessian, np.hstack([noise, bias]))
            roots.append(root * np.sqrt(tau * (1 - tau)) * typical)
        edf = max(solution.total_edf for solution in solutions)
        df = max(len(self.weights) - edf, 1)
        if cluster is not None:
            return Uncertainty(
                np.stack(roots), np.ones((len(taus),) * 2), cluster.max()
            )
        return Uncertainty(np.stack(roots), level_correlation(taus), df)

    def _penalty(self, stiffness: Floats, edf: Indices) -> Floats:
        """Return penalty rows that leave each curve its degrees of freedom."""
        blocks = [np.empty((0, self.starts[0]))]
        for hats, rows, wanted in zip(self._hats, self._bends, edf, strict=True):
            bends = rows.toarray()
            roughness = bends.T @ bends
            shares = linalg.eigvalsh(roughness, _gram(hats, stiffness) + roughness)[2:]
            shares = shares.clip(1e-16, 1)
            # Beside the slope, a shape keeps a part of one degree of freedom.
            sizes = np.logspace(14, -6, 200)[:, None]
            left = 1 + ((1 - shares) / (1 - shares + sizes * shares)).sum(axis=1)
            blocks.append(np.sqrt(np.interp(wanted, left, sizes[:, 0])) * bends[:, 1:])
        return linalg.block_diag(*blocks)

    def _sparsity(self, resid: Floats, tau: float) -> Floats:
        """Return one over each row's density, if only the errors' spread varies."""
        off = resid != 0  # the fit chose the others, so they say nothing of the noise
        if off.sum() < 2:
            return np.ones(len(resid))
        penalty = self._penalty(off + 1e-6, np.full(len(self.points), _SPREAD_EDF))
        smoother = linalg.cho_factor(
            _gram(self._basis, off + 1e-6) + penalty.T @ penalty
        )
        spread = np.full(len(resid), np.median(abs(resid[off])))
        for _ in range(3):
            # Tame the logarithms of residuals that are nearly zero or wild.
            logs = np.log(abs(resid / spread).clip(0.2, 10)) * off
            spread *= np.exp(
                self._basis @ linalg.cho_solve(smoother, logs @ self._basis)
            )
        h = hall_sheather(tau, int(off.sum()))
        low, high = np.quantile((resid / spread)[off], [tau - h, tau + h])
        return spread * (high - low or 1.0) / (2 * h)


def _hats(grid: Floats, x: Floats) -> sparse.csr_array:
    """Return the matrix that interpolates heights on `grid` at each `x`."""
    piece, along = locate(grid, x)
    places = np.tile(np.arange(len(x)), 2), np.r_[piece, piece + 1]
    return sparse.csr_array((np.r_[1 - along, along], places), (len(x), len(grid)))


def _gram(basis: sparse.csr_array, weights: Floats) -> Floats:
    return to_dense(cross_product(basis, weights))

"""Standard errors for an additive spline fit.

The fit is not a smooth function of the data, so it has no sandwich of its own. We
borrow that of a stand-in: curves on a fixed grid, with a quadratic penalty on their
bends that leaves each about the same degrees of freedom. The penalty also enters the
middle of the sandwich, as an allowance for the bias of smoothing.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg, sparse

from qrlib.inference.cautions import Gap, Group, find_gaps
from qrlib.inference.density import hall_sheather
from qrlib.inference.sample import Sample
from qrlib.inference.uncertainty import Uncertainty
from qrlib.matrices import to_dense
from qrlib.models.rqss.solver import AdditiveProblem, AdditiveSolution
from qrlib.models.rqss.terms import locate, stack
from qrlib.solvers.numerics.gram import cross_product
from qrlib.validation import Floats, Indices

_SPREAD_EDF = 3  # of each term, in the model of the residuals' spread


class StandIn:
    """The linear coefficients, then each centred curve's heights on a grid.

    Parameters
    ----------
    problem : AdditiveProblem
    weights : ndarray
        All positive.
    """

    def __init__(self, problem: AdditiveProblem, weights: Floats) -> None:
        self.problem, self.weights = problem, weights / weights.mean()
        n, p = problem.X.shape
        count = max(50, int(10 * np.cbrt(n)))
        knots = [term.spread_knots(count) for term in problem.terms]
        pairs = list(zip(problem.terms, knots, strict=True))
        self.grids = [term.values[k] for term, k in pairs]
        self.starts = np.cumsum([p, *map(len, knots)])
        self._bends = [stack([term.bend_rows(k, 0)], len(k)) for term, k in pairs]
        self._hats = [
            _hats(grid, term.x)
            for grid, term in zip(self.grids, problem.terms, strict=True)
        ]
        # To fit, hold each curve's first height at zero; afterwards, centre it.
        linear = Sample(problem.X, problem.y)
        self._basis = sparse.hstack(
            [sparse.csr_array(linear.Z), *(hats[:, 1:] for hats in self._hats)], "csr"
        )
        means = [self.weights @ hats[:, 1:] / n for hats in self._hats]
        centring = [np.eye(len(mean) + 1)[:, 1:] - mean for mean in means]
        self._transform = linalg.block_diag(linear.transform, *centring)
        self._transform[0, p:] = np.concatenate(means)

    def rows(self, term: int, x: Floats) -> sparse.csr_array:
        """Return the combinations of coefficients that give a curve at `x`."""
        everything = sparse.eye_array(self.starts[-1], format="csr")
        return (
            _hats(self.grids[term], x)
            @ everything[slice(*self.starts[term : term + 2])]
        )

    def uncertainty(
        self, taus: Floats, solutions: Sequence[AdditiveSolution]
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
            root = self._transform @ np.linalg.solve(hessian, np.hstack([noise, bias]))
            roots.append(root * np.sqrt(tau * (1 - tau)) * typical)
        edf = max(solution.total_edf for solution in solutions)
        df = max(len(self.weights) - edf, 1)
        odds = np.sqrt(taus / (1 - taus))
        correlation = np.minimum.outer(odds, odds) / np.maximum.outer(odds, odds)
        return Uncertainty(np.stack(roots), correlation, df)

    def gaps(
        self,
        straight: Sample,
        groups: Sequence[Group],
        tau: float,
        fit: AdditiveSolution,
    ) -> Iterator[Gap]:
        """Yield why columns of the model with `straight` curves get no interval."""
        # Each bend lets the fit meet one more point, which is therefore no tie.
        resid, met = fit.resid.copy(), np.flatnonzero(fit.resid == 0)
        bends = int((fit.edf - 1).clip(0).sum())
        resid[np.random.default_rng(0).permutation(met)[:bends]] = 1.0
        yield from find_gaps(
            straight, straight.quantile(tau, fit.params, resid), groups
        )
        outgrown = any(
            len(grid) <= edf < len(term.values)
            for grid, edf, term in zip(
                self.grids, fit.edf, self.problem.terms, strict=True
            )
        )
        if outgrown or 2 * len(met) > len(resid):
            reason = "the fit follows the points too closely. Use a larger lam"
            yield Gap(np.ones(straight.p, dtype=bool), reason)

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
        penalty = self._penalty(off + 1e-6, np.full(len(self.grids), _SPREAD_EDF))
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

"""Fit several levels at once, so that their quantiles are in order at every row.

The joint programme has a block of coefficients for each level, every row once for
each level, and a constraint for each observation and each pair of neighbouring levels.
Few of these matter. So we start from the separate fits and solve a smaller programme:

* a constraint costs nothing until it is broken; then it becomes a row with a fine,
  which rises each time that it is broken again;
* the observations well above a level's fit are merged into their average, and so are
  those well below. That leaves their loss as it is while they stay on their side, and
  can only lower it otherwise.

The small programme is thus a relaxation. Its optimum is the true one as soon as it
breaks no constraint and no merged row has changed sides.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from qrlib.errors import SolverError
from qrlib.solvers import Solution, solve
from qrlib.solvers.blocks import Block, at_most_zero, stack
from qrlib.solvers.numerics.arrays import noise
from qrlib.solvers.numerics.conditioning import Conditioned, condition
from qrlib.solvers.programme import EPS
from qrlib.solvers.ties import TieBreakers
from qrlib.validation import Floats, Indices, Mask

# Tolerance: a crossing within this many rounding errors of a fitted value is none.
_ROUNDING = 16 * EPS

# Tuning, on which only the time depends.
_MAX_ROUNDS = 200
_FINE_GROWTH = 4
_NEW_CONSTRAINTS = 5  # a round, for each coefficient and each pair of levels


class Ordering:
    """The constraints that keep `m` rising levels in order at `n` observations.

    It remembers which of them mattered, so a model that adds columns and solves
    again does not have to find those anew.
    """

    def __init__(self, n: int, m: int) -> None:
        self.fines = np.zeros((n, m - 1))

    def solve(
        self, programmes: Sequence[Block], separate: Sequence[Solution]
    ) -> list[Solution]:
        """Return the fits of least total cost that do not cross.

        Parameters
        ----------
        programmes : sequence of Block
            One for each level. Each starts with the same `n` observations; their
            columns may differ, and penalties or constraints may follow.
        separate : sequence of Solution
            The optimum of each programme by itself.

        Returns
        -------
        list of Solution
            An observation's dual includes the multipliers of its constraints. So it
            prices a new column, as that of a separate fit does.
        """
        n, fines = len(self.fines), self.fines
        matrices = {id(programme.X): programme.X for programme in programmes}
        safe = {key: condition(X) for key, X in matrices.items()}
        levels = [
            _Level(programme, safe[id(programme.X)], found, n)
            for programme, found in zip(programmes, separate, strict=True)
        ]
        held = np.zeros(fines.shape, dtype=bool)  # the solver says that these hold
        for round_ in range(_MAX_ROUNDS):
            fitted, rounding = np.transpose(
                [each.fitted() for each in levels], (1, 2, 0)
            )
            gaps = np.diff(fitted) + rounding[:, 1:] + rounding[:, :-1]
            broken = (gaps < 0) & ~held
            stale = np.array([level.release_strays() for level in levels])
            stale[1:] |= broken.any(axis=0)
            if not stale.any():
                return [level.solution() for level in levels]
            if round_ > 0:
                fines[broken] *= _FINE_GROWTH
            most = _NEW_CONSTRAINTS * len(levels[0].coef)
            fines[_some_of(broken & (fines == 0), gaps, most)] = levels[
                0
            ].weights.mean()
            # Levels that no fine links are separate problems.
            cuts = np.flatnonzero(~fines.any(axis=0)) + 1
            for run in np.split(np.arange(len(levels)), cuts):
                if stale[run].any():
                    linked = [levels[k] for k in run]
                    held[:, run[:-1]] = _solve_linked(linked, fines[:, run[:-1]])
        raise SolverError(
            "The joint fit did not settle. Try fewer levels, or rearranging."
        )


class _Level:
    """One level's programme in safe coordinates, and its fit so far.

    `side` is 1 or -1 for an observation that is merged with those above or below.
    """

    def __init__(
        self, whole: Block, safe: Conditioned, found: Solution, n: int
    ) -> None:
        self.whole, self.safe, self.n = whole._replace(X=safe.X), safe, n
        costs = np.nan_to_num([whole.above, whole.below], posinf=0.0).sum(axis=0)
        self.tie_breakers = TieBreakers(whole.X, safe, costs)
        self.separate, self.has_moved = found, False
        self.Z = safe.X[:n]
        self.sizes = abs(self.Z)
        self.weights = (whole.above + whole.below)[:n]
        self.coef = safe.from_original(found.params)
        self.resid, self.dual = found.resid.copy(), found.dual.copy()
        self.side = np.sign(self.resid)
        self.side[n:] = self.side[found.basis] = self.side[self._nearest()] = 0

    def _nearest(self) -> Indices:
        (n, p), distance = self.Z.shape, np.abs(self.resid[: self.n])
        if self.safe.root is not None:  # a fit moves most at rows of high leverage
            whitened = self.Z @ np.linalg.inv(self.safe.root)
            distance /= np.linalg.norm(whitened, axis=1) + EPS
        count = min(n - 1, 2 * p + int(np.sqrt(n * p)))
        return distance.argpartition(count)[:count]

    def fitted(self) -> tuple[Floats, Floats]:
        """Return the fitted value of each observation, and its rounding error."""
        return self.Z @ self.coef, _ROUNDING * (self.sizes @ np.abs(self.coef))

    def release_strays(self) -> bool:
        """Stop merging the rows that have changed sides, and say if there were any."""
        strayed = self.side * self.resid < 0
        self.side[strayed] = 0
        return bool(strayed.any())

    def _shares(self) -> Floats:
        """Return each row's share of the merged row above, and of the one below."""
        merged = np.array([self.side > 0, self.side < 0], dtype=float)
        merged[:, : self.n] *= self.weights
        merged = merged[merged.any(axis=1)]
        return merged / merged.sum(axis=1, keepdims=True)

    def relaxed(self) -> Block:
        """Return the rows that are kept, and after them the merged ones."""
        (X, y, above, below), n = self.whole, self.n
        kept, shares = self.side == 0, self._shares()
        members = shares[:, :n] > 0
        merged = Block(shares @ X, shares @ y, members @ above[:n], members @ below[:n])
        return stack([Block(X[kept], y[kept], above[kept], below[kept]), merged])

    def move_to(self, coef: Floats, resid: Floats, dual: Floats) -> None:
        """Take the solution of the `relaxed` rows."""
        kept = self.side == 0
        count = np.count_nonzero(kept)
        self.coef, self.has_moved = coef, True
        self.resid = self.whole.y - self.whole.X @ coef
        self.dual = dual[count:] @ self._shares()
        self.resid[kept], self.dual[kept] = resid[:count], dual[:count]

    def solution(self) -> Solution:
        """Return the fit in the programme's own coordinates."""
        if not self.has_moved:
            return self.separate
        params, loss = self.safe.to_original(self.coef), self.whole.cost(self.resid)
        on_fit = np.flatnonzero(self.resid == 0)
        return Solution(params, loss, self.dual, on_fit, self.resid)


def _some_of(broken: Mask, gaps: Floats, most: int) -> Mask:
    """Return, for each pair of levels, broken rows from the worst to the mildest."""
    chosen = np.zeros_like(broken)
    for pair in np.flatnonzero(broken.any(axis=0)):
        rows = np.flatnonzero(broken[:, pair])
        rows = rows[np.unique(gaps[rows, pair], return_index=True)[1]]
        picks = np.geomspace(1, len(rows), most).round().astype(int) - 1
        chosen[rows[picks], pair] = True
    return chosen


def _solve_linked(levels: Sequence[_Level], fines: Floats) -> Mask:
    """Move linked levels to the relaxation's optimum; say which constraints hold."""
    blocks, fined = [level.relaxed() for level in levels], fines.T > 0
    _, *vectors = zip(*blocks, strict=True)
    own = sparse.block_diag([sparse.csr_array(block.X) for block in blocks], "csr")
    # A constraint's row gives the lower quantile less the upper.
    differences = [[None] * len(levels) for _ in fined]
    for k, rows in enumerate(fined):
        lower, upper = (sparse.csr_array(level.Z[rows]) for level in levels[k : k + 2])
        differences[k][k : k + 2] = lower, -upper
    parts = [Block(own, *map(np.concatenate, vectors))]
    if differences:
        parts.append(at_most_zero(sparse.block_array(differences), fines.T[fined]))
    # The relaxation's rows vary from round to round, so they must not break ties.
    heights, slopes = zip(*(level.tie_breakers for level in levels), strict=True)
    tie_break = [
        np.concatenate([height.vector for height in heights]),
        np.concatenate(
            [(1 + noise(len(levels))[k]) * s.vector for k, s in enumerate(slopes)]
        ),
    ]
    start = np.concatenate([level.coef for level in levels])
    found = solve(*stack(parts), start=start, tie_break=tie_break)

    row_ends = np.cumsum([len(block.y) for block in blocks])
    *resids, gaps = np.split(found.resid, row_ends)
    *duals, multipliers = np.split(found.dual, row_ends)
    coefs = np.split(found.params, np.cumsum([len(level.coef) for level in levels]))
    for level, *solved in zip(levels, coefs, resids, duals, strict=False):
        level.move_to(*solved)
    held, shadow = fined.copy(), np.zeros(fined.shape)
    held[fined], shadow[fined] = gaps >= 0, multipliers
    for k, prices in enumerate(shadow):
        levels[k].dual[: len(prices)] += prices
        levels[k + 1].dual[: len(prices)] -= prices
    return held.T

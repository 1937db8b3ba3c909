"""Find the exact optimum while looking closely at only the rows near the fit.

A row far from the fit matters only through its side, so it can be set aside as a
constant force. Solve for the rows that are kept, then check that every other row is
still on its side. If so, the fit is optimal for all rows. If not, keep more.
"""

import numpy as np

from qrlib.solvers.exact.all_rows import solve_directly
from qrlib.solvers.exact.basis import independent_rows
from qrlib.solvers.numerics.arrays import noise, smallest
from qrlib.solvers.programme import NotSpanned, Programme, Unbounded, Vertex
from qrlib.solvers.warm_start.newton import MARGIN, Guess, first_guess, smooth
from qrlib.validation import Floats, Indices


def handful(p: int) -> int:
    """Return how many rows the simplex method is given at first."""
    return 100 + 12 * p


def is_small(programme: Programme) -> bool:
    """Say whether setting rows aside would cost more than it saves."""
    n, p = programme.X.shape
    return n <= 2 * handful(p) or n * p * p <= 20_000 or programme.root is None


def solve_from(programme: Programme, guess: Guess, close: bool = False) -> Vertex:
    """Return the optimal vertex of `programme`, searching from `guess`."""
    if is_small(programme):
        return solve_directly(programme, guess.resid, close)
    n, p = programme.X.shape
    size = handful(p)
    guess = smooth(programme, guess, size)
    rows = _near(programme, guess, size)

    may_restart = True
    for _ in range(8):  # if so many tries fail, setting rows aside does not pay
        if 3 * len(rows) >= 2 * n:
            break
        dual = programme.forces(guess.resid, tied=guess.dual)
        try:
            found = solve_from(programme.restrict(rows, dual), guess.take(rows), close)
        except NotSpanned:
            extra = independent_rows(programme.X, np.abs(guess.resid))
            if extra is None or np.isin(extra, rows).all():
                break
            rows = _union(rows, extra)
            continue
        except Unbounded as ray:
            size, close = 2 * size, False
            extra = _in_the_way(programme, guess.resid, dual, ray.direction, rows, size)
            share = 4 * len(rows) / n
        else:
            vertex, wrong = programme.extend(found, rows, dual)
            if len(wrong) == 0:
                return vertex
            params, resid, dual, basis, _ = vertex
            # A few wrong rows, or only light ones, will hardly move the fit.
            errors = np.abs(programme.forces(resid, tied=dual) - dual)[wrong]
            typical = np.mean(programme.upper[basis] - programme.lower[basis])
            close = errors.sum() <= size * typical
            extra = wrong[smallest(-errors, size)] if close else None
            size, share = size + (size // 4 if close else size), len(wrong) / n
            cost = programme.cost
            if close or cost(params, resid) < cost(guess.params, guess.resid):
                guess = Guess(params, resid, dual, guess.reach, 0.0)

        if extra is not None:
            rows = _union(rows, extra)
        elif may_restart:  # the guess was not as good as it seemed: smooth again
            params, resid, _, reach, _ = guess
            guess = first_guess(programme, params, resid, reach, share, tied=None)
            guess = smooth(programme, guess, size, thorough=True)
            rows, may_restart = _near(programme, guess, size), False
        else:
            break
    return solve_directly(programme, guess.resid, close)


def _near(programme: Programme, guess: Guess, size: int) -> Indices:
    """Return the rows to keep: those that the next band needs, or the nearest few."""
    distance = guess.resid / guess.reach
    np.abs(distance, out=distance)
    if guess.width > 0:
        near = (distance < MARGIN * guess.width).nonzero()[0]
        return near if len(near) >= size else smallest(distance, size)
    tied = (distance == 0).nonzero()[0]
    if len(tied) <= size // 2:
        return smallest(distance, size)
    # Many ties: a sample of them will do, since the rest have forces that balance.
    distance[tied] = np.inf
    unsettled = (guess.dual > programme.lower) & (guess.dual < programme.upper)
    unsettled[tied] = False
    unsettled[smallest(distance, size // 2)] = True
    unsettled[tied[smallest(noise(len(tied)) / guess.reach[tied] ** 2, size)]] = True
    return unsettled.nonzero()[0]


def _union(rows: Indices, extra: Indices) -> Indices:
    """Return the sorted union of two sets of rows."""
    both = np.sort(np.concatenate([rows, extra]))
    return both[np.append(True, both[1:] > both[:-1])]


def _in_the_way(
    programme: Programme,
    resid: Floats,
    dual: Floats,
    direction: Floats,
    kept: Indices,
    count: int,
) -> Indices | None:
    """Return the first `count` rows set aside that the fit meets along `direction`.

    Returns None if they cannot stop it, and raises if all the rows together cannot.
    """
    change = programme.X @ direction
    change[np.abs(change) < 1e-11 * np.abs(change).max()] = 0.0
    final = programme.forces(-change)
    brakes = (dual - final) * change
    brakes[kept] = 0.0
    slope = final @ change + programme.pull @ direction  # of the loss's fall, far out
    if slope > 1e-9 * abs(final @ change) or not brakes.any():
        raise Unbounded(direction)
    ahead = brakes.nonzero()[0]
    first = ahead[smallest((abs(resid[ahead]) + 1e-150) / abs(change[ahead]), count)]
    return first if brakes[first].sum() >= slope + brakes.sum() else None

"""Observations, penalties and constraints as blocks of rows that a model can stack."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qrlib.matrices import Matrix
from qrlib.validation import Floats


class Block(NamedTuple):
    """Rows of the programme: the arguments of `solve`, in its order.

    Examples
    --------
    The median of 1, 2 and 6, but with a penalty of 2 on its size:

    >>> from qrlib.solvers import solve
    >>> data = observations(np.ones((3, 1)), np.array([1.0, 2, 6]), 0.5, np.ones(3))
    >>> solve(*stack([data, penalty(np.eye(1), np.array([2.0]))])).params + 0
    array([0.])
    """

    X: Matrix
    y: Floats
    above: Floats
    below: Floats

    def cost(self, resid: Floats) -> float:
        """Return what residuals cost that break no constraint."""
        rates = np.where(resid > 0, self.above, -self.below)
        return float(np.where(np.isinf(rates), 0.0, rates) @ resid)


def observations(X: Matrix, y: Floats, tau: float, weights: Floats) -> Block:
    """Return the rows whose cost is the weighted check loss."""
    return Block(X, y, tau * weights, (1 - tau) * weights)


def penalty(A: Matrix, costs: Floats) -> Block:
    """Return the rows that add ``costs @ abs(A @ b)`` to the loss."""
    return Block(A, np.zeros(len(costs)), costs, costs)


def at_most_zero(A: Matrix, fines: Floats) -> Block:
    """Return the rows that fine a positive ``A @ b``; an infinite fine forbids it."""
    return Block(A, np.zeros(len(fines)), np.zeros(len(fines)), fines)


def stack(blocks: Sequence[Block]) -> Block:
    """Return the rows of all `blocks`, one below the other."""
    parts = [block.X for block in blocks]
    if all(isinstance(part, np.ndarray) for part in parts):
        X = np.concatenate(parts)
    else:
        X = sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    _, *vectors = zip(*blocks, strict=True)
    return Block(X, *map(np.concatenate, vectors))

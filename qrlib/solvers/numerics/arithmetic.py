"""The floating-point and threading settings under which the solvers run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from qrlib.matrices import Matrix

_turn = threading.Lock()


@contextmanager
def solver_arithmetic(X: Matrix) -> Iterator[None]:
    """Let infinities pass quietly, and use one thread if `X` is large enough to matter.

    The solvers use infinities on purpose. They also alternate between NumPy's and
    SciPy's copies of BLAS, whose idle threads then fight for the cores: a wide fit
    takes several times longer with threads than without.
    """
    n, p = X.shape
    with np.errstate(all="ignore"):
        # The limit holds for the whole process, so only one caller may set and undo it.
        if n * p * p < 200_000 or not _turn.acquire(blocking=False):
            yield
            return
        try:
            with _thread_pools().limit(limits=1, user_api="blas"):
                yield
        finally:
            _turn.release()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()

"""Exact solvers: arrays in, a frozen solution out."""

from qrlib.solvers.costs import solve
from qrlib.solvers.programme import Solution
from qrlib.solvers.quantiles import rq_fit
from qrlib.solvers.refits.process import solve_process
from qrlib.solvers.refits.reweighted import solve_reweighted

__all__ = ["Solution", "rq_fit", "solve", "solve_process", "solve_reweighted"]

"""The response's own quantiles: how covariates move them, and why two groups differ.

================  ==========================================================
`marginal`        the response's distribution, its heaps and its bandwidth
`grids`           the round numbers that the heaps lie on
`direction`       whether values were rounded down, up or to the nearest
`pilot`           a rough model of the response before rounding
`heaps`           values that the heaped rows may have had
`rif`             `rq_unconditional`: regression of the influence function
`counterfactual`  one group's quantile regressions at another's covariates
`support`         whether the reference group has rows like the other's
`decomposition`   `decompose`, and the result that it returns
================  ==========================================================
"""

from qrlib.models.unconditional.decomposition import Decomposition, decompose
from qrlib.models.unconditional.rif import UnconditionalFit, rq_unconditional

__all__ = ["Decomposition", "UnconditionalFit", "decompose", "rq_unconditional"]

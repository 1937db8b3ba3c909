"""A normal linear model whose variance changes with the covariates."""

from qrlib.design import Table, build_design, warn
from qrlib.models.hetlm.fit import HetlmFit, LinearPredictor
from qrlib.models.hetlm.solver import fit_in_turn
from qrlib.solvers.numerics.least_squares import Orthonormal
from qrlib.validation import PerRow, validate_flag

__all__ = ["HetlmFit", "LinearPredictor", "Part", "hetlm"]

Part = LinearPredictor  # as the manual of 0.1.0 calls it


def hetlm(
    formula: str,
    data: Table,
    *,
    weights: PerRow | None = None,
    correct_bias: bool = True,
) -> HetlmFit:
    """Return a normal model whose mean and log variance are both linear.

    It starts from least squares and repeats two steps: regress the log squared
    residuals on the covariates, then refit the mean with weights of one over the
    fitted variance. It stops when the fitted means change by at most 1e-5 of their
    size on average, or warns after 200 rounds. A residual of a coarsely rounded
    response counts as no smaller than its rounding error.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x"``. The mean and the log variance share its terms.
    data : DataFrame or dict
        The table that holds the formula's columns.
    weights : str or array_like, optional
        A column's name, or a number for each row, by which it counts in both steps.
    correct_bias : bool
        The log of a squared normal error is on average 1.2704 below the log of its
        variance. By default that is added back; without it, variances come out
        3.6 times too small and a 95% band holds about 70% of normal data.

    Returns
    -------
    HetlmFit

    Examples
    --------
    >>> import qrlib as qr
    >>> fit = qr.hetlm("log_income ~ poly(age, 5)", qr.load_dataset("age_income"))
    >>> fit.predict({"age": [40]}, tau=[0.025, 0.975]).loc[0].round(1).to_dict()
    {0.025: 12.8, 0.975: 14.5}
    """
    correct_bias = validate_flag(correct_bias, "correct_bias")
    design = build_design(formula, data, weights=weights)
    design.require_enough_rows()
    X, y, weights = design.weighted_rows()
    with design.naming_collinear():
        basis = Orthonormal(X)
    rounds = fit_in_turn(basis.Q, y, weights, correct_bias)
    if rounds.n_zero:
        warn(
            f"{rounds.n_zero:,} of {len(y):,} residuals are zero and have no "
            "logarithm, so the variance model leaves them out."
        )
    if not rounds.converged:
        warn(
            f"hetlm did not converge in {rounds.n_iter} rounds; these are the "
            "estimates of the last. Try fewer terms, or rq, which needs no model of "
            "the variance."
        )
    return HetlmFit(design, basis, rounds, correct_bias)

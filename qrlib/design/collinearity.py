"""Say which term to change when the columns of a design are collinear, and how."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from qrlib.design.factors import Categorical
from qrlib.errors import listing
from qrlib.matrices import Matrix, to_dense
from qrlib.validation import Floats, Indices

if TYPE_CHECKING:
    from qrlib.design.design import Design

_SAME = 1e-9  # values this close, as a share of a column's range, count as equal


def explain_collinearity(design: Design, among: Indices, redundant: list[int]) -> str:
    """Return the message for `redundant` columns, found `among` those of the design.

    A solver blames the last column of a dependent set, which is often one level of a
    factor. The cause is usually another term.
    """
    X = design.weighted_rows()[0]
    spans = {
        term: span
        for term, span in design.terms.items()
        if term != "Intercept" and np.isin(range(X.shape[1])[span], among).all()
    }
    blamed = [
        t for t, s in spans.items() if any(s.start <= j < s.stop for j in redundant)
    ]
    cause = _within_factor(design, X, spans) or next(
        filter(None, (_own_fault(design, X, term) for term in blamed)), None
    )
    return "The design is collinear: " + (
        cause
        or f"{listing(design.columns[j] for j in redundant)} can be computed from the "
        "columns before, or never varies in the rows used, so the coefficients are not "
        f"determined. Leave {blamed[0] if blamed else 'it'} out of the formula."
    )


def _within_factor(design: Design, X: Matrix, spans: dict[str, slice]) -> str | None:
    """Find a term that varies, but not within any level of a factor."""
    factors = {
        factor.expression.text
        for factor in design.encoder.factors
        if isinstance(factor, Categorical)
    }
    codes = {term: _codes(X[:, spans[term]]) for term in spans if term in factors}
    for factor in sorted(codes, key=lambda term: -codes[term].max()):
        first = np.unique(codes[factor], return_index=True)[1][codes[factor]]
        for term, span in spans.items():
            values = _mixture(X[:, span])
            is_level = np.abs(values - values[first]).max() <= _SAME * np.ptp(values)
            if term == factor or not is_level or not np.ptp(values):
                continue
            if term in factors:
                return (
                    f"{factor} is nested in {term}: each of its levels lies within one "
                    f"level of {term}, so their effects cannot be told apart. Keep "
                    "only one of the two."
                )
            return (
                f"{term} is constant within each level of {factor}, so its effect "
                f"cannot be told from theirs. Leave out {term}, or leave out {factor} "
                "and cluster on it instead."
            )
    return None


def _own_fault(design: Design, X: Matrix, term: str) -> str | None:
    """Explain a term that is collinear by itself, or with the intercept."""
    span = design.terms[term]
    if re.match(r"c[rc]\(", term) and "constraints" not in term:
        return (
            f"the columns of {term} add up to a constant. Centre it by adding "
            "constraints='center' to the call."
        )
    if re.match(r"(bs|cr|cc)\(", term):
        if "include_intercept=True" in term.replace(" ", ""):
            return f"{term} holds a second intercept. Leave out include_intercept."
        block = to_dense(X[:, span])
        if np.linalg.matrix_rank(block - block.mean(axis=0)) < block.shape[1]:
            return (
                f"{term} has knots that are tied, or too few distinct values between "
                "them. Lower df, or give knots=[...] that have data between them."
            )
    if ":" in term and "[" in design.columns[span.start]:
        empty = np.flatnonzero(abs(X[:, span]).sum(axis=0) == 0) + span.start
        if len(empty):
            return (
                f"no row has {listing(design.columns[j] for j in empty)}. Merge "
                f"levels, or leave out the interaction {term}."
            )
    return None


def _mixture(block: Matrix) -> Floats:
    """Return one number a row, which differs between rows that differ."""
    sizes = abs(block).sum(axis=0)
    shares = np.random.default_rng(0).uniform(1, 2, block.shape[1])
    return (block * (shares / np.where(sizes, sizes, 1))).sum(axis=1)


def _codes(block: Matrix) -> Indices:
    return np.unique(_mixture(block), return_inverse=True)[1]

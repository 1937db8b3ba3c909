"""Rows that are dependent in two ways at once, such as by firm and by year."""

from dataclasses import dataclass, replace

import numpy as np

from qrlib.inference.uncertainty import Combinations, Uncertainty
from qrlib.validation import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoWay(Uncertainty):
    """Cameron, Gelbach and Miller's sum of two clustered variances, less their overlap.

    A difference of estimates can be too small, even negative. So no standard error is
    less than clustering in one way alone would give.

    Attributes
    ----------
    parts : tuple of Uncertainty
        Clustered by the first labels, by the second, and by their pairs.
    """

    parts: tuple[Uncertainty, ...]

    def sampling_errors(self, rows: Combinations | None, many: bool = False) -> Floats:
        """Combine the three standard errors."""
        first, second, both = (part.sampling_errors(rows, many) for part in self.parts)
        larger, smaller = np.maximum(first, second), np.minimum(first, second)
        unit = np.where(larger > 0, larger, 1)
        return larger * np.sqrt(
            1 + ((smaller / unit) ** 2 - (both / unit) ** 2).clip(0)
        )

    def of(self, rows: Combinations | None = None) -> Uncertainty:
        """Combine the three covariances, dropping any negative eigenvalues."""
        plain = super().of(rows)
        errors = plain.sampling_errors(None).T[..., None]
        unit = np.where(errors > 0, errors, 1)
        first, second, both = (
            Uncertainty(each.roots / unit, each.correlation, each.df).covariance()
            for each in (part.of(rows) for part in self.parts)
        )
        values, vectors = np.linalg.eigh(first + second - both)
        roots = vectors * np.sqrt(values.clip(1e-9))
        roots /= np.linalg.norm(roots, axis=1, keepdims=True)
        roots = roots.reshape(*errors.shape[:2], -1) * errors
        together = np.ones(self.correlation.shape)
        return replace(plain, roots=roots, correlation=together)


def two_way(*parts: Uncertainty) -> TwoWay:
    """Return the distribution under both kinds of dependence; see `TwoWay.parts`."""
    first, df = parts[0], min(part.df for part in parts[:2])
    return TwoWay(
        first.roots, first.correlation, df, widening=first.widening, parts=parts
    )

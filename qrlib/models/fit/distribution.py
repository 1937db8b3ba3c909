"""What the levels of a fit say together: where they cross, and the distribution."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qrlib.design import Design, Table, warn
from qrlib.distribution import (
    cdf_from_quantiles,
    default_bandwidth,
    density_from_quantiles,
)
from qrlib.errors import InputError
from qrlib.validation import Floats, as_floats, require_finite, validate_positive


class ManyLevels:
    """The methods of a fit that compare or combine its levels."""

    design: Design
    taus: Floats

    def _predict(self, newdata: Table | None) -> tuple[Floats, pd.Index]:
        raise NotImplementedError

    def _in_order(self, newdata: Table | None, least: int) -> tuple[Any, Any, Any]:
        """Return the levels in increasing order, their quantiles, and row labels."""
        if len(self.taus) < least:
            raise InputError(
                f"This needs at least {least} levels; the fit has {len(self.taus)}. "
                "Fit many, such as tau=np.arange(1, 100) / 100."
            )
        order = np.argsort(self.taus)
        quantiles, index = self._predict(newdata)
        return self.taus[order], quantiles[:, order], index

    @cached_property
    def _spread(self) -> float:
        distances = np.abs(self.design.y - np.median(self.design.y))
        return float(np.median(distances) or distances.mean())

    def _rounding(self, quantiles: Floats) -> Floats:
        """Return how far apart two quantiles can be, though their curves only touch."""
        return 1e-9 * self._spread + 1e-14 * np.abs(quantiles)

    def crossings(self, newdata: Table | None = None) -> pd.DataFrame:
        """Return the places where a level's quantile lies below that of the one before.

        Parameters
        ----------
        newdata : DataFrame or dict, optional
            Where to look; by default at the rows of the fit.

        Returns
        -------
        DataFrame
            A line for each row and each pair of neighbouring levels that cross there,
            under the row's label: the covariates, ``lower_tau``, ``upper_tau``, and
            the ``gap`` by which they are out of order. Empty if none cross.
        """
        taus, quantiles, index = self._in_order(newdata, least=2)
        gaps = -np.diff(quantiles)
        rows, pairs = np.nonzero(gaps > self._rounding(quantiles[:, 1:]))
        found = pd.DataFrame(
            {"lower_tau": taus[pairs], "upper_tau": taus[pairs + 1]}
            | {"gap": gaps[rows, pairs]}
        )
        where = self.design.covariates(newdata).iloc[rows].reset_index(drop=True)
        return pd.concat([where, found], axis=1).set_axis(index[rows])

    def cdf(self, newdata: Table | None = None, *, at: ArrayLike | None = None) -> Any:
        """Return the conditional probability of a response of at most `at`.

        The quantiles are put in order and joined by straight lines. Beyond the
        lowest and highest level the tails are taken to be exponential.

        Parameters
        ----------
        newdata : DataFrame or dict, optional
            The covariates; by default those of the fit.
        at : float or sequence of float, optional
            Values of the response; by default each row's own, which gives
            numbers that are uniform between 0 and 1 if the model is right.

        Returns
        -------
        Series or DataFrame
            A row for each row, and for a sequence a column for each value.
        """
        taus, quantiles, index = self._in_order(newdata, least=3)
        if at is None:
            rows = self.design.encode(newdata, response=True)
            values = rows.expand(rows.y[:, None])
        else:
            values = _values(at)
        result = _each_row(cdf_from_quantiles, values, quantiles, taus)
        return self._by_value(result, index, at)

    def density(
        self,
        newdata: Table | None = None,
        *,
        at: ArrayLike | None = None,
        bandwidth: float | None = None,
    ) -> Any:
        """Return the conditional density of the response: the smoothed slope of `cdf`.

        Parameters
        ----------
        newdata : DataFrame or dict, optional
            The covariates; by default those of the fit.
        at : float or sequence of float, optional
            Values of the response; by default 200 that cover the distributions.
        bandwidth : float, optional
            The standard deviation of the normal kernel, in the response's units. By
            default Silverman's rule, from each row's interquartile range and the
            number of observations for each coefficient.

        Returns
        -------
        Series or DataFrame
            A row for each row, and for a sequence a column for each value.
        """
        taus, quantiles, index = self._in_order(newdata, least=3)
        design = self.design
        size = max(design.nobs / (len(design.columns) + 5 * len(design.smooths)), 10)
        if bandwidth is not None:
            bandwidth = validate_positive(bandwidth, "bandwidth")
        if at is None:
            known = quantiles[np.isfinite(quantiles)]
            low, high = (known.min(), known.max()) if known.size else (0, 1)
            at = np.linspace(low - (high - low) / 4, high + (high - low) / 4, 200)

        def density(values: Floats, row: Floats, taus: Floats) -> Floats:
            width = bandwidth or default_bandwidth(row, taus, size)
            if np.ptp(row) <= self._rounding(row[0]) and not bandwidth:
                raise InputError(
                    f"Every quantile of a row is {row[0]:g}, so it has no density. "
                    "Use cdf(), or pass a bandwidth."
                )
            return density_from_quantiles(values, row, taus, width)

        result = _each_row(density, _values(at), quantiles, taus)
        return self._by_value(result, index, at)

    def _by_value(self, result: Floats, index: pd.Index, at: Any) -> Any:
        if np.ndim(at) == 0:
            return pd.Series(result[:, 0], index)
        columns = pd.Index(_values(at), name=self.design.response)
        return pd.DataFrame(result, index, columns)


def _values(at: ArrayLike) -> Floats:
    values = as_floats(at, "at").ravel()
    require_finite(values, "at")
    return values


def _each_row(function: Any, values: Floats, quantiles: Floats, taus: Floats) -> Floats:
    """Apply ``function(values, quantiles, taus)`` to each complete row, rearranged."""
    values = np.broadcast_to(values, (len(quantiles), values.shape[-1]))
    quantiles = np.sort(quantiles)
    guessed = (values < quantiles[:, :1]).any() * taus[0]
    guessed = max(guessed, (values > quantiles[:, -1:]).any() * (1 - taus[-1]))
    if guessed > 0.1 + 1e-9:
        warn(
            f"The levels run only from {taus[0]:g} to {taus[-1]:g}, so the values "
            "beyond their quantiles rest on an assumed tail. Fit levels nearer 0 and 1."
        )
    result = np.full(values.shape, np.nan)
    for i in np.flatnonzero(~np.isnan(quantiles[:, 0] + values.sum(axis=1))):
        result[i] = function(values[i], quantiles[i], taus)
    return result

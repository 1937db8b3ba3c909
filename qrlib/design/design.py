"""A design once it is built: its arrays, and the same recipe for new rows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qrlib.design.factors import Categorical, Columns, Factor, Numeric
from qrlib.design.matrix import Layout
from qrlib.design.parse import Source
from qrlib.design.table import Table, as_frame, get_column, missing_rows, per_row
from qrlib.design.values import numbers, plain
from qrlib.errors import CollinearError, InputError, listing
from qrlib.matrices import Matrix
from qrlib.validation import Floats, Mask


class Smooth(NamedTuple):
    """A ``qss`` term: its short name, what it smooths over, and its options."""

    name: str
    variable: str
    options: dict[str, Any]


def complete_rows(columns: Columns, kept: Mask | None) -> dict[str, pd.Series]:
    """Return the `kept` rows of each column (None keeps all), in plain dtypes."""
    return {
        name: plain(column if kept is None else column[kept])
        for name, column in columns.items()
    }


class Rows:
    """The arrays of a table's complete rows.

    Attributes
    ----------
    X : ndarray or sparse array
        The design matrix, without smooth terms.
    smooth_x : ndarray
        The variable of each smooth term, a column each.
    y : ndarray
        The response; empty unless it was asked for.
    index : pandas.Index
        The labels of all the rows, complete or not.
    """

    def __init__(
        self,
        X: Matrix,
        smooth_x: Floats,
        y: Floats,
        index: pd.Index,
        complete: Mask | None = None,
    ) -> None:
        self.X, self.smooth_x, self.y, self.index = X, smooth_x, y, index
        self._complete = complete

    def expand(self, values: Floats) -> Floats:
        """Return a row of `values` for every label, NaN for an incomplete row."""
        if self._complete is None:
            return values
        full = np.full((len(self.index), *values.shape[1:]), np.nan)
        full[self._complete] = values
        return full


class Design(Rows):
    """The rows that a model is fitted to, and how to encode others like them.

    Attributes
    ----------
    formula, response : str
        The formula, and its left side.
    columns : tuple of str
        The name of each column of `X`.
    terms : dict
        The slice of columns that each term fills.
    intercept : bool
        Whether there is one; it is then column 0.
    variables : tuple of str
        The columns of the table that the right side reads.
    smooths : tuple of Smooth
        The ``qss`` terms, in the order of the columns of `smooth_x`.
    weights : ndarray or None
        The weight of each row. Rows of weight 0 are kept.
    nobs : int
        The number of rows with a positive weight.
    extra : dict
        The extra columns that were asked for, aligned with the rows.
    """

    def __init__(
        self,
        *,
        formula: str,
        frame: pd.DataFrame,
        kept: Mask | None,
        variables: tuple[str, ...],
        response: Numeric,
        factors: Mapping[Source, Factor],
        smooths: Mapping[Source, Smooth],
        layout: Layout,
        encoded: Mapping[Source, Any],
        y: Floats,
        weights: Floats | None,
        extra: dict[str, np.ndarray],
        sparse: bool,
    ) -> None:
        self._frame, self._kept, self._sparse = frame, kept, sparse
        self._response, self._factors, self._layout = response, factors, layout
        self._smooth_sources, self.smooths = tuple(smooths), tuple(smooths.values())
        self._row_wise: set[str] = set()
        self.formula, self.response = formula, response.expression.text
        self.columns, self.terms = tuple(layout.columns), layout.terms
        self.intercept = layout.intercept
        self.variables, self.weights, self.extra = variables, weights, extra
        self.nobs = len(y) if weights is None else int(np.count_nonzero(weights))
        index = frame.index if kept is None else frame.index[kept]
        super().__init__(*self._arrays(encoded, len(y)), y, index)

    def _arrays(self, encoded: Mapping[Source, Any], n: int) -> tuple[Matrix, Floats]:
        smooth_x = [encoded[source] for source in self._smooth_sources]
        X = self._layout.fill(encoded, n, self._sparse)
        return X, np.hstack([np.empty((n, 0)), *smooth_x])

    def encode(self, newdata: Table | None, response: bool = False) -> Rows:
        """Return the arrays of `newdata`, or of the fit's own rows for None."""
        if newdata is None:
            return self
        frame = as_frame(newdata)
        factors = list(self._factors.values()) + [self._response] * response
        names = dict.fromkeys(v for f in factors for v in f.expression.variables)
        columns = {name: get_column(frame, name) for name in names}
        gaps = list(missing_rows(columns).values())
        complete = ~np.logical_or.reduce(gaps) if gaps else None
        n = len(frame) if complete is None else int(complete.sum())
        if n == 0:
            return Rows(
                self.X[:0], self.smooth_x[:0], self.y[:0], frame.index, complete
            )
        columns = complete_rows(columns, complete)
        for factor in factors:
            self._require_row_wise(factor)
        values = [_encode(factor, columns) for factor in factors]
        y = values.pop()[:, 0] if response else self.y[:0]
        encoded = dict(zip(self._factors, values, strict=True))
        return Rows(*self._arrays(encoded, n), y, frame.index, complete)

    def _own_columns(self, names: Any) -> dict[str, pd.Series]:
        return complete_rows({n: get_column(self._frame, n) for n in names}, self._kept)

    def _require_row_wise(self, factor: Factor) -> None:
        """Raise if a row's value depends on the other rows, as a rank does."""
        expression = factor.expression
        if not expression.is_code or expression.text in self._row_wise:
            return
        columns = self._own_columns(expression.variables)
        together = _encode(factor, columns)
        first = together.reshape(len(together), -1)[:, 0]
        slack = 1e-9 * np.abs(together).max()
        for row in (first.argmin(), first.argmax()):
            alone = {name: column.iloc[[row, row]] for name, column in columns.items()}
            try:
                same = np.abs(_encode(factor, alone) - together[row]).max() <= slack
            except ValueError:
                same = False
            if not same:
                raise InputError(
                    f"Cannot predict: {expression.text} depends on the other rows, so "
                    "it would mean something else in new data. Make it a column of "
                    "the data, or use center(), scale(), poly() or bs()."
                )
        self._row_wise.add(expression.text)

    def column(self, values: Any, role: str) -> np.ndarray:
        """Return a column of the table, or an array like one, on the rows kept."""
        fits_kept = np.shape(values) == self.y.shape != (len(self._frame),)
        if fits_kept and not isinstance(values, pd.Series):
            column = pd.Series(values)
        else:
            column = per_row(self._frame, values, role)
            column = column if self._kept is None else column[self._kept]
        if gaps := missing_rows({role: column}):
            raise InputError(
                f"{role} is missing in {gaps[role].sum():,} of the rows of the fit. "
                "Fill those values in, or fit again without their rows."
            )
        return plain(column).to_numpy()

    def covariates(self, newdata: Table | None) -> pd.DataFrame:
        """Return the columns that the right side reads, from `newdata` or our rows."""
        frame = self._frame if newdata is None else as_frame(newdata)
        columns = {name: get_column(frame, name).array for name in self.variables}
        table = pd.DataFrame(columns, frame.index)
        return (
            table[self._kept] if newdata is None and self._kept is not None else table
        )

    def weighted_rows(self) -> tuple[Matrix, Floats, Floats]:
        """Return `X`, `y` and the weights of the rows whose weight is positive."""
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        if self.nobs == len(weights):
            return self.X, self.y, weights
        used = weights > 0
        return self.X[used], self.y[used], weights[used]

    def all_resid(self, coef: Floats, resid: Floats) -> Floats:
        """Return residuals for every row, given `resid` for the `weighted_rows`."""
        if self.weights is None:
            return resid
        full = self.y[:, None] - self.X @ coef
        full[self.weights > 0] = resid
        return full

    def grid(self, x: str, n: int = 200) -> pd.DataFrame:
        """Return rows in which `x` covers its range and the rest stay typical.

        Numbers stay at their median; labels and indicators at their commonest value.
        """
        if x not in self.variables:
            raise InputError(
                f"x must be a covariate of the formula ({listing(self.variables, 12)}),"
                f" but got {x!r}."
            )
        columns = self._own_columns(self.variables)
        labels = {
            name
            for factor in self._factors.values()
            if isinstance(factor, Categorical)
            for name in factor.expression.variables
        }
        labels |= {k for k, c in columns.items() if c.dtype.kind not in "iuf"}
        if x in labels:
            along = columns[x].drop_duplicates().sort_values().array
        else:
            values = numbers(columns[x], x)
            along = np.linspace(values.min(), values.max(), n)
        typical = {
            name: column.mode().iloc[0]
            if name in labels or column.nunique() <= 2
            else column.median()
            for name, column in columns.items()
        }
        return pd.DataFrame(typical | {x: along})

    def require_enough_rows(self) -> None:
        """Raise if there are fewer observations than coefficients."""
        if self.nobs < len(self.columns):
            raise InputError(
                f"Too few observations: {self.nobs:,} for {len(self.columns):,} "
                "coefficients. Use more rows or fewer terms, or rq's lasso."
            )

    @contextmanager
    def naming_collinear(self) -> Iterator[None]:
        """Put the names of the columns into a solver's `CollinearError`."""
        try:
            yield
        except CollinearError as error:
            names = [self.columns[j] for j in error.columns if j < len(self.columns)]
            if not names:
                raise
            raise CollinearError(
                f"The design is collinear: {listing(names)} can be computed from the "
                "columns before, or never varies in the rows used, so the coefficients "
                "are not determined. Leave it out of the formula.",
                error.columns,
            ) from None


def _encode(factor: Factor, columns: Columns) -> Any:
    return factor.encode(factor.expression.evaluate(columns), columns)

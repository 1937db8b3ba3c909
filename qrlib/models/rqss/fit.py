"""What an additive spline fit can say about its own uncertainty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from qrlib.design import warn
from qrlib.errors import InputError, shorten
from qrlib.inference.cautions import THIN_TAIL, find_groups
from qrlib.inference.methods import Inference, describe_gaps
from qrlib.inference.sample import Sample
from qrlib.models.rqss.additive import AdditiveFit, format_smooths
from qrlib.models.rqss.plots import plot_partial_effect
from qrlib.models.rqss.sandwich import StandIn
from qrlib.models.summary import Summary
from qrlib.plots.coefficients import chosen_terms, get_panels, plot_coefficient
from qrlib.validation import as_floats, require_finite, validate_tau

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class AdditiveSummary(Summary):
    """Inference for the linear terms, with a table of the smooth ones below it.

    Attributes
    ----------
    smooths : DataFrame
        The ``lam``, ``edf`` and ``constraint`` of each (``tau``, ``term``).
    """

    smooths: pd.DataFrame

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{format_smooths(self.smooths).to_string()}"

    def _repr_html_(self) -> str:
        table = (
            format_smooths(self.smooths).reset_index().to_html(index=False, border=0)
        )
        return f"{super()._repr_html_().removesuffix('</div>')}<br>{table}</div>"


class RqssFit(AdditiveFit):
    """The additive spline fit that `rqss` returns."""

    def summary(
        self, se: None = None, *, level: float = 0.95, **others: object
    ) -> Summary:
        """Return tests and intervals for the linear terms, and each curve's freedom.

        There is one method, a sandwich that allows for the curves and for errors
        whose spread varies. It takes the rows to be independent.

        Parameters
        ----------
        level : float
            The confidence level.
        """
        if se is not None or others:
            raise InputError(
                "The summary of an rqss fit has one method and takes only level. For "
                "other methods or clusters, fit bs() terms with rq."
            )
        p, found = len(self.design.columns), self._infer()
        summary = AdditiveSummary(
            self._each("params"),
            self.design.columns,
            self.taus,
            replace(found.uncertainty, roots=found.uncertainty.roots[:, :p]),
            title=f"{self._title}: {self.design.formula}, {self.nobs:,} observations",
            method="sandwich for a penalised fit",
            level=level,
            withheld=found.withheld[:p],
            notes=found.problems,
        )
        summary.smooths = self.smooths
        return summary

    def partial_effect(
        self, term: str, at: ArrayLike | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Return one term's curve, centred on zero, with a confidence band.

        The band holds the true curve at about a share `level` of the observations.
        It misses more often at sharp peaks, which smoothing flattens, and it takes
        no notice of constraints.

        Parameters
        ----------
        term : str
            Such as ``"area"`` or ``"qss(area)"``.
        at : array_like, optional
            Values of the covariate; by default a grid over its range.
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Indexed by ``tau`` and the covariate, with columns ``estimate``,
            ``std_error``, ``lower`` and ``upper``.
        """
        level, j = validate_tau(level, "level"), self._position(term)
        curves = [solution.curves[j] for solution in self._solutions]
        if at is None:
            knots = np.concatenate([curve.knots for curve in curves])
            x = np.union1d(knots, np.linspace(knots.min(), knots.max(), 150))
        else:
            x = as_floats(at, "at").ravel()
            require_finite(x, "at")
            self._warn_outside(j, x)
        found = self._infer()
        errors = found.uncertainty.std_errors(self._stand_in.rows(j, x))
        errors[:, found.withheld[len(self.design.columns) + j]] = np.nan
        estimate = np.concatenate([curve(x) for curve in curves])
        error = errors.T.ravel()
        margin = stdtrit(found.uncertainty.df, (1 + level) / 2) * error
        names = ["tau", self.design.smooths[j].variable]
        table = pd.DataFrame(
            {"estimate": estimate, "std_error": error},
            pd.MultiIndex.from_product([self.taus, x], names=names),
        )
        return table.assign(lower=estimate - margin, upper=estimate + margin)

    def plot_partial(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        ax: Axes | Sequence[Axes] | None = None,
    ) -> np.ndarray:
        """Draw each term's `partial_effect` in a panel, and return the Axes.

        Parameters
        ----------
        terms : str or sequence of str, optional
            The ``qss`` terms to draw; by default all.
        level : float
            The confidence level of the bands.
        ax : Axes or sequence of Axes, optional
            One for each term; by default a new figure's.
        """
        names = chosen_terms(terms, self._names)
        tables = [self.partial_effect(name, level=level) for name in names]
        axes = get_panels(len(names), ax)
        for name, table, panel in zip(names, tables, axes, strict=True):
            observed = self._problem.terms[self._position(name)].x
            plot_partial_effect(table, observed, self.design.response, panel)
        return axes

    def plot_coefficients(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        ax: Axes | Sequence[Axes] | None = None,
    ) -> np.ndarray:
        """Draw linear coefficients against ``tau``; arguments as in `plot_partial`."""
        names = chosen_terms(terms, self.design.columns)
        summary = self.summary(level=level)
        tables = [summary.select(name).sort_index() for name in names]
        axes = get_panels(len(names), ax)
        for name, table, panel in zip(names, tables, axes, strict=True):
            plot_coefficient(
                table, None, level=level, name=name, ax=panel, legend=panel is axes[0]
            )
        return axes

    @cached_property
    def _stand_in(self) -> StandIn:
        _, _, weights = self.design.weighted_rows()
        return StandIn(self._problem, weights)

    @cached_property
    def _inference(self) -> Inference:
        """Inference for the stand-in; `withheld` has a last row for each curve."""
        problem, stand_in = self._problem, self._stand_in
        columns = [*self.design.columns, *self._names]
        X = np.column_stack([problem.X, *(term.x for term in problem.terms)])
        straight = Sample(X, problem.y)
        groups = find_groups(straight, columns, self.design.terms, None)
        levels = list(zip(self.taus.tolist(), self._solutions, strict=True))
        gaps = [list(stand_in.gaps(straight, groups, *level)) for level in levels]
        withheld, problems = describe_gaps(gaps, self.taus.tolist(), columns)
        thin = [
            f"{tau:g}"
            for tau, solution in levels
            if self.nobs * min(tau, 1 - tau) < THIN_TAIL * solution.total_edf
        ]
        if thin and not withheld.all():
            problems.append(
                f"At tau = {shorten(thin)}, few points lie in the tail for so flexible "
                "a fit, so the intervals are only rough."
            )
        uncertainty = stand_in.uncertainty(self.taus, self._solutions)
        return Inference(uncertainty, withheld, tuple(problems), ())

    def _infer(self) -> Inference:
        """Return the inference, with a warning of what the data do not support."""
        if self._inference.problems:
            warn(" ".join(self._inference.problems))
        return self._inference

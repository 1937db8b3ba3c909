"""Split the gap between two groups' quantiles into composition and structure."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, NoReturn, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qrlib.design import Design, Rows, Table, build_design, warn
from qrlib.design.table import as_frame, per_row
from qrlib.errors import InputError, listing, shorten
from qrlib.inference import cautions
from qrlib.inference.estimation import Estimation
from qrlib.inference.influence import influence_root, simulated_errors
from qrlib.inference.methods import Method, Options
from qrlib.inference.sample import Sample
from qrlib.inference.ties import jittered, rounding_steps
from qrlib.inference.uncertainty import Uncertainty
from qrlib.matrices import to_dense
from qrlib.models.fit import QuantileFit
from qrlib.models.fit.base import PerLevel
from qrlib.models.fit.intervals import with_errors
from qrlib.models.unconditional import support
from qrlib.models.unconditional.counterfactual import Counterfactual, Group
from qrlib.models.unconditional.heaps import Unheaped, heap_remarks, unheaped_groups
from qrlib.models.unconditional.marginal import Marginal
from qrlib.models.unconditional.rif import ON_SPIKE
from qrlib.plots.coefficients import get_panels, legend_below, plot_coefficient
from qrlib.solvers.numerics.conditioning import condition
from qrlib.solvers.numerics.least_squares import Orthonormal
from qrlib.validation import Floats, Mask, PerRow, validate_taus

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PARTS = ("total", "composition", "structure")
# Each part, from the quantiles of the reference, the counterfactual and the other.
_DIFFERENCES = np.array([[-1.0, 0, 1], [-1, 1, 0], [0, -1, 1]])
_DECILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_RAREST = 0.02  # the grid of regressions ends too near a level further out
_ROWS_A_COEFFICIENT = 5
_SOME_OUTSIDE, _MOST_OUTSIDE = 0.05, 0.5  # shares that get a warning, and a refusal
_BLUR_LEFT = 0.5  # chosen by simulation, and the intervals depend on it
_MISFIT = 0.02  # a share that a fitted quantile may be off by, or if more...
_MISFIT_ERRORS = 2  # ...so many standard errors of a sample's share


def decompose(
    formula: str,
    data: Table,
    tau: ArrayLike = _DECILES,
    *,
    group: PerRow,
    reference: Hashable | None = None,
    weights: PerRow | None = None,
) -> Decomposition:
    """Return the gap between two groups' quantiles, and what the covariates explain.

    Quantile regressions in the reference group give a *counterfactual*: the other
    group's distribution if its covariates were rewarded as the reference's are. The
    step from the reference to the counterfactual is the composition, and the step from
    there to the other group is the structure.

    Parameters
    ----------
    formula : str
        The model of the quantiles within each group, without the group itself.
    data : DataFrame or dict
        The table that holds the formula's columns.
    tau : float or sequence of float
        Levels from 0.02 to 0.98; by default the nine deciles.
    group : str or array_like
        A column's name, or a label for each row. There must be two labels.
    reference : optional
        The label of the group that is subtracted, and whose regressions make the
        counterfactual. By default the first category, or the first in sorted order.
    weights : str or array_like, optional
        A column's name, or a number for each row, by which it counts in its group.

    Returns
    -------
    Decomposition

    Examples
    --------
    >>> import qrlib as qr
    >>> flats = qr.load_dataset("munich_rent")
    >>> gap = qr.decompose("rent ~ area + yearc", flats, 0.5, group="kitchen")
    >>> 0 < gap.composition < gap.total
    True
    """
    taus = validate_taus(tau)
    if np.abs(taus - 0.5).max() > 0.5 - _RAREST + 1e-9:
        raise InputError(
            f"decompose takes levels from {_RAREST:g} to {1 - _RAREST:g}, but got "
            f"tau={taus[np.abs(taus - 0.5).argmax()]:g}."
        )
    data = as_frame(data)
    design = build_design(formula, data, weights=weights, extra={"group": group})
    if isinstance(group, str) and group in design.variables:
        raise InputError(
            f"Leave {group} out of the formula: each group gets its own coefficients."
        )
    labels = _two_labels(design, per_row(data, group, "group"), reference)
    name = group if isinstance(group, str) else "group"
    names = [f"{name} = {label}" for label in labels]
    is_other = design.extra["group"][design.counted] == labels[1]
    groups = _split(design, is_other, names)
    *_, weights = design.weighted_rows()

    is_outside = support.outside(groups[0].X, groups[1].X)
    share = float(np.average(is_outside, weights=weights[groups[1].rows]))
    lack = (
        f"{share:.0%} of the rows with {names[1]} have covariates unlike any with "
        f"{names[0]}, or like only a few"
    )
    cure = "Keep the range that both share, use fewer terms, or change the reference."
    if share > _MOST_OUTSIDE:
        raise InputError(f"The groups lack common support: {lack}. {cure}")
    notes = [f"{lack}, so the counterfactual extrapolates. {cure}"]
    notes *= share > _SOME_OUTSIDE

    responses = unheaped_groups(
        [(g.y, weights[g.rows], Orthonormal(g.X[:, g.columns]).Q) for g in groups]
    )
    model = Counterfactual(_spread(groups, responses, weights), weights, taus)
    notes += _misfits(model, names)
    if notes:
        warn(" ".join(notes))
    return Decomposition(design, tau, model, responses, names, is_outside, share, notes)


def _two_labels(
    design: Design, column: pd.Series, reference: Hashable | None
) -> list[Hashable]:
    """Return the labels of the reference and of the other group."""
    present = set(design.extra["group"][design.counted].tolist())
    labels = [each for each in pd.Categorical(column).categories if each in present]
    if len(labels) != 2:
        raise InputError(
            f"group must hold two labels, but has {len(labels):,}: {listing(labels)}."
            + " Keep the rows of two, or merge some." * (len(labels) > 2)
        )
    if reference is not None and reference not in labels:
        raise InputError(
            f"reference must be one of {listing(labels)}, but got {reference!r}."
        )
    return labels[::-1] if reference == labels[1] else labels


def _split(design: Design, is_other: Mask, names: list[str]) -> tuple[Group, Group]:
    """Return the reference and the other group."""
    X, y, _ = design.weighted_rows()
    X = to_dense(X)
    with design.naming_collinear():
        condition(X)

    def group(rows: Mask, name: str) -> Group:
        if rows.sum() < _ROWS_A_COEFFICIENT * X.shape[1]:
            raise InputError(
                f"Too few observations: {rows.sum():,} with {name}, for {X.shape[1]} "
                f"coefficients. Each needs {_ROWS_A_COEFFICIENT} in both groups."
            )
        columns = support.independent_columns(X[rows])
        return Group(np.flatnonzero(rows), X[rows], y[rows], columns)

    groups = group(~is_other, names[0]), group(is_other, names[1])
    if lost := sorted(set(range(X.shape[1])) - set(groups[0].columns)):
        raise InputError(
            f"The groups lack common support: among the rows with {names[0]}, "
            f"{listing(design.columns[j] for j in lost)} is constant or follows from "
            "other columns, so they cannot show its effect. Merge or drop the levels "
            "that only one group has, or choose the other group as the reference."
        )
    return groups


def _spread(
    groups: tuple[Group, Group], responses: list[Unheaped], weights: Floats
) -> tuple[Group, Group]:
    """Return the groups before rounding, with any heaps that are left spread evenly."""
    both = _together(groups, responses, weights)
    y, steps = both.y, np.zeros(len(weights))
    if len(both.heaps) and any(both.smoothing(tau).is_heaped for tau in _DECILES):
        steps = rounding_steps(y) * (y.min() < y) * (y < y.max())  # an end is a limit

    def spread(group: Group) -> Group:
        rows = group.rows
        sample = Sample(group.X[:, group.columns], y[rows], weights[rows])
        return group._replace(y=jittered(sample, steps[rows]))

    return spread(groups[0]), spread(groups[1])


def _together(
    groups: tuple[Group, Group], responses: list[Unheaped], weights: Floats
) -> Marginal:
    """Return both groups' responses before rounding."""
    y = np.empty(len(weights))
    for group, response in zip(groups, responses, strict=True):
        y[group.rows] = response.before.y
    return Marginal(y, weights)


def _misfits(model: Counterfactual, names: list[str]) -> Iterator[str]:
    """Say where the regressions fail to give back a group's own quantiles."""
    taus, near = model.taus, 1e-9 * np.ptp(model.quantiles)
    parts = model.groups, model.shares, model.quantiles[::2], names
    for group, shares, fitted, name in zip(*parts, strict=True):
        under = np.array([shares @ (group.y < each - near) for each in fitted])
        over = np.array([shares @ (group.y > each + near) for each in fitted])
        noise = np.sqrt(taus * (1 - taus) * (shares @ shares))
        off = np.maximum(under - taus, over - (1 - taus))
        if len(bad := taus[off > np.maximum(_MISFIT, _MISFIT_ERRORS * noise)]):
            yield (
                f"The formula does not give back the quantiles of {name} at tau = "
                f"{shorten([f'{tau:g}' for tau in bad])}. Make it more flexible."
            )


class Decomposition(QuantileFit, stored_as="decomposition"):
    """The gap that `decompose` returns: the other group less the reference.

    Its `params` are the three parts, and ``summary``, ``conf_int``, ``contrast``,
    ``difference`` and ``save`` work on them as on coefficients. It does not predict.

    Attributes
    ----------
    share_outside : float
        The share of the other group that lies `outside` the reference's support.
    """

    _stored = ("_groups", "_fitted", "_observed", "share_outside", "_notes")
    _tails = (None, None)
    _loss = np.empty(0)

    def __init__(
        self,
        design: Design,
        tau: ArrayLike,
        model: Counterfactual,
        responses: list[Unheaped],
        groups: list[str],
        is_outside: Mask,
        share_outside: float,
        notes: list[str],
    ) -> None:
        super().__init__(design, tau, _DIFFERENCES @ model.quantiles)
        self._model, self._groups, self._notes = model, groups, notes
        self._is_outside, self.share_outside = is_outside, share_outside
        self._observed = np.array([r.reported.quantile(self.taus) for r in responses])
        self._fitted, self._responses = model.quantiles, responses

    @property
    def _title(self) -> str:  # type: ignore[override]
        return f"Gap of {self._groups[1]} from {self._groups[0]}"

    @property
    def _names(self) -> Sequence[str]:
        return PARTS

    @property
    def total(self) -> PerLevel:
        """The other group's quantile less the reference's."""
        return self._per_level(self.coef[0])

    @property
    def composition(self) -> PerLevel:
        """The part of `total` that is due to the groups' different covariates."""
        return self._per_level(self.coef[1])

    @property
    def structure(self) -> PerLevel:
        """The part of `total` that is due to different responses at like covariates."""
        return self._per_level(self.coef[2])

    @property
    def quantiles(self) -> pd.DataFrame:
        """The three fitted distributions' quantiles, beside the two observed ones."""
        names = ["reference", "counterfactual", "other"]
        names += ["reference, observed", "other, observed"]
        values = np.vstack([self._fitted, self._observed]).T
        return pd.DataFrame(values, self._levels.view(), names)

    @property
    def outside(self) -> pd.Series:
        """For each row of the other group, whether the reference has none like it."""
        index = self.design.index[self.design.counted][self._model.groups[1].rows]
        return pd.Series(self._is_outside, index, name="outside", copy=True)

    def uniform_band(self, **options: Unpack[Options]) -> pd.DataFrame:
        """Return, for each part, a band that holds it at all the levels at once.

        Parameters
        ----------
        **options
            Those of `summary`.

        Returns
        -------
        DataFrame
            ``estimate``, ``lower`` and ``upper``, indexed by (``term``, ``tau``).

        Examples
        --------
        >>> import qrlib as qr
        >>> men = qr.load_dataset("south_wages")
        >>> gap = qr.decompose("log(wage) ~ education", men, group="ethnicity")
        >>> bool((gap.uniform_band().loc["structure", "upper"] < 0).all())
        True
        """
        summary = with_errors(self, options)
        bands = {part: summary.uniform_band(part) for part in PARTS}
        return pd.concat(bands, names=["term"])

    def plot(  # type: ignore[override]
        self,
        *,
        ax: Sequence[Axes] | None = None,
        ylabel: str | None = None,
        **options: Unpack[Options],
    ) -> np.ndarray:
        """Draw the three parts against ``tau`` on one scale, with both kinds of band.

        A stored result, or clusters in two ways, gives the pointwise intervals only.

        Parameters
        ----------
        ax : sequence of Axes, optional
            One for each part; by default a new figure's.
        ylabel : str, optional
            The label of the shared vertical axis.
        **options
            Those of `summary`.

        Returns
        -------
        ndarray of Axes

        Examples
        --------
        >>> import qrlib as qr
        >>> flats = qr.load_dataset("munich_rent")
        >>> axes = qr.decompose("rent ~ area + yearc", flats, group="kitchen").plot()
        """
        summary, axes = with_errors(self, options), get_panels(len(PARTS), ax)
        has_draws = getattr(summary._uncertainty, "draws", None) is not None
        for part, panel in zip(PARTS, axes, strict=True):
            plot_coefficient(
                summary.select(part).sort_index(),
                None,
                uniform=summary.uniform_band(part).sort_index() if has_draws else None,
                level=summary.level,
                name=ylabel or f"Gap in {self.design.response}",
                legend=panel is axes[0],
                ax=panel,
            )
            panel.set_title(part.capitalize())
        limits = np.array([panel.get_ylim() for panel in axes])
        for panel in axes:
            panel.set_ylim(limits.min(), limits.max())
        if ax is None:
            legend_below(axes)
        return axes

    def _heading(self) -> str:
        return "\n".join([super()._heading(), *(f"Note: {n}" for n in self._notes)])

    def _quantiles(self, rows: Rows | None = None) -> NoReturn:
        raise InputError(
            "A decomposition compares two groups, and says nothing of a single row. "
            "See its quantiles, or fit rq to each group."
        )

    _gradient = _quantiles

    def _rows_of(self, terms: str | Sequence[str]) -> list[int]:
        names = [terms] if isinstance(terms, str) else terms
        if others := [name for name in names if name not in PARTS]:
            raise InputError(
                f"A decomposition has no coefficient for {listing(others)}, only "
                f"{listing(PARTS)}. For a table, pass its summary()."
            )
        return [PARTS.index(name) for name in names]

    def _estimation(self) -> Estimation:
        return _GapEstimation(self)


class _GapEstimation(Estimation):
    methods = ("sandwich", "boot")
    allows_for = "a counterfactual distribution"

    def __init__(self, fit: Decomposition) -> None:
        self.model, self.responses = fit._model, fit._responses
        _, y, weights = fit.design.weighted_rows()
        # As far as the cautions go, the parts are coefficients of the two groups.
        X = np.zeros((len(y), 2))
        for column, group in zip(X.T, self.model.groups, strict=True):
            column[group.rows] = 1
        sample = Sample(X, y, weights)
        levels = zip(fit.taus.tolist(), fit.coef.T, strict=True)
        fits = [sample.quantile(tau, parts, np.ones(sample.n)) for tau, parts in levels]
        super().__init__(sample, fits, fit._groups, {})
        self.owners = np.zeros(len(PARTS), dtype=np.intp)
        undone = [each for each in self.responses if each.is_undone]
        both = _together(self.model.groups, self.responses, weights)
        sources: list[Marginal | Unheaped] = [both, *undone]
        self.blur = np.array(
            [max(each.smoothing(tau).blur for each in sources) for tau in fit.taus]
        )
        self.notes = fit._notes + heap_remarks(self.asked, self.blur, self.responses)

    @property
    def biases(self) -> list[Floats]:
        """What the spreading of heaps leaves of their rounding's bias."""
        return [_BLUR_LEFT * self.blur * self.estimates] if self.blur.any() else []

    def comments(self, method: Method) -> tuple[list[str], list[str]]:
        return [], self.notes

    def refit(self, weights: Floats) -> Floats:
        model = Counterfactual(self.model.groups, weights, self.model.taus)
        return _DIFFERENCES @ model.quantiles

    def ties(self, k: int) -> Floats:
        return np.zeros(self.sample.p)  # heaps have been spread out

    def gaps(
        self, k: int, groups: Sequence[cautions.Group], method: Method
    ) -> Iterator[cautions.Gap]:
        tau = self.asked[k]
        is_stuck = any(r.before.smoothing(tau).is_on_spike for r in self.responses)
        yield cautions.Gap(np.full(2, is_stuck), ON_SPIKE)
        for gap in super().gaps(k, groups, method):  # every part needs both groups
            yield gap._replace(terms=np.full(2, gap.terms.any()))

    def analytic(
        self, method: Method, skip: Mask
    ) -> tuple[Uncertainty, list[cautions.Gap]]:
        """Add up the rows' influence. Its draws are those of a multiplier bootstrap."""
        n, m = self.sample.n, len(self.fits)
        unit = np.abs(self.model.influence).max() or 1.0

        def influence(rows: slice) -> Floats:
            parts = _DIFFERENCES @ self.model.influence[rows] / unit
            return parts.mT.reshape(len(parts), -1)

        root = unit * influence_root(influence, n, m * len(PARTS), method.cluster)
        df = self.sample.df if method.cluster is None else method.cluster.max()
        errors = simulated_errors(root, df, method.seed).reshape(-1, m, len(PARTS))
        roots, draws = root.reshape(m, len(PARTS), -1), self.estimates + errors.mT
        return Uncertainty(roots, np.ones((m, m)), df, draws), []

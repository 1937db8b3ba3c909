"""Quantile regression for a right-censored response."""

from __future__ import annotations

from functools import cached_property, partial
from math import floor
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qrlib.design import Design, Table, build_design, warn
from qrlib.errors import InputError, listing, shorten
from qrlib.inference.cautions import Gap, find_gaps, find_groups
from qrlib.inference.methods import Inference, Method, describe_gaps
from qrlib.inference.resampling import Resampler, resample
from qrlib.inference.uncertainty import Uncertainty
from qrlib.models.crq.batched import refit_censored
from qrlib.models.crq.solver import HAIR, CensoredPath, CensoredProblem
from qrlib.models.inferential import Inferential
from qrlib.validation import Floats, Mask, validate_taus

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def crq(formula: str, data: Table, tau: ArrayLike = 0.5, *, event: Any) -> CrqFit:
    """Return linear quantiles of a time that is right-censored for some rows.

    The method is Peng and Huang's, followed exactly instead of on a grid. With one
    factor as the only covariate it gives Kaplan and Meier's quantiles, and with no
    censoring those of `rq`. Given the covariates, when a row is censored must say
    nothing about its time, and the formula must hold at lower levels too.

    Parameters
    ----------
    formula : str
        Such as ``"log(time) ~ treated + age"``. It needs its intercept, and any
        transformation of the time must be increasing.
    data : DataFrame or dict
        Rows with a missing value are left out with a warning.
    tau : float or sequence of float
        Quantile levels, strictly between 0 and 1.
    event : str or array_like
        A column's name, or a value for each row: 1 or True if the event was seen,
        0 or False if the response is only a lower bound.

    Returns
    -------
    CrqFit

    Raises
    ------
    InputError
        If the censoring leaves a level unidentified. The message gives the highest
        level that can be estimated.

    Examples
    --------
    >>> import qrlib as qr
    >>> uis = qr.load_dataset("uis")
    >>> fit = crq("time ~ long_treatment", uis, 0.5, event="relapsed")
    >>> fit.predict({"long_treatment": [0, 1]}).round(1).tolist()
    [142.0, 200.0]
    """
    validate_taus(tau)
    if event is None:
        raise InputError("event must say which rows are censored. If none is, use rq.")
    design = build_design(formula, data, extra={"event": event})
    design.require_enough_rows()
    name = event if isinstance(event, str) else "event"
    return CrqFit(design, tau, _as_events(design.extra["event"], name))


class CrqFit(Inferential):
    """The fit that `crq` returns. Its `summary` uses the pairs bootstrap.

    A censored row's residual is a lower bound, and it adds to `loss` only if it
    lies above the fit.

    Attributes
    ----------
    event : ndarray of bool
        For each row used, whether its event was seen.
    """

    _title = "Censored quantile regression"
    _anova_se = "boot"

    def __init__(self, design: Design, tau: ArrayLike, event: Mask) -> None:
        taus, self.event = validate_taus(tau), event
        with design.naming_collinear():
            self._data = data = CensoredProblem(design.X, design.y, event)
        path = data.follow(np.sort(taus))
        if path.ray is not None:
            raise InputError(_unidentified(design, data, taus, path))
        self._rank = taus.argsort().argsort()
        bases = path.bases[self._rank]
        resid = np.column_stack([data.resid(basis) for basis in bases])
        super().__init__(design, tau, data.params(bases).T, resid)

    @cached_property
    def max_tau(self) -> float:
        """The highest level that the censoring leaves identified; 1 if all are."""
        return round(self._data.follow(np.ones(1)).limit, 10)

    @cached_property
    def _loss(self) -> Floats:
        below = np.minimum(self._resid[self.event], 0).sum(axis=0)
        return self.taus * (np.maximum(self._resid, 0).sum(axis=0) + below) - below

    def plot(
        self, x: str | None = None, *, points: bool = True, **options: Any
    ) -> Axes:
        """Draw the fitted quantiles as `rq` does, with censored rows as triangles."""
        ax = super().plot(x, points=points, **options)
        if points and not self.event.all():
            seen = ax.collections[-1]
            positions = np.asarray(seen.get_offsets())
            seen.set_offsets(positions[self.event])
            along, bounds = positions[~self.event].T
            ax.scatter(along, bounds, s=16, marker="^", fc="none", ec="0.35", lw=0.6)
        return ax

    @property
    def r1(self) -> Any:
        """Not defined, since a censored row's loss is unknown."""
        raise InputError("R1 needs the loss of every row, which censoring hides.")

    def _log_likelihood(self) -> Floats:
        raise InputError("A censored quantile regression has no likelihood.")

    def _least_squares(self) -> Floats:
        return np.full(len(self.coef), np.nan)  # censoring biases it, so draw none

    def _heading(self) -> str:
        return f"{super()._heading()}\n{np.sum(~self.event):,} censored"

    def _infer(
        self, se: str | None = None, *, cluster: Any = None, **options: Any
    ) -> tuple[Method, Inference]:
        if se not in (None, "boot"):
            raise InputError(
                f"se={se!r} does not allow for censoring. Use se='boot', the default."
            )
        design, (sample, _) = self.design, self._sample()
        if cluster is not None:
            cluster = pd.factorize(design.column(cluster, "cluster"))[0]
        method = Method("boot", cluster, **options)
        resampler = Resampler(sample.n, cluster, method.block)
        results = resample(
            partial(refit_censored, self._data, np.sort(self.taus)),
            resampler,
            n_boot=method.n_boot,
            seed=method.seed,
            n_jobs=method.n_jobs,
            chunk=max(16, min(250, 2**18 // sample.n)),
        )[..., self._rank]

        groups = find_groups(sample, design.columns, design.terms, cluster)
        gaps, remarks = [], []
        for k, tau in enumerate(self.taus.tolist()):
            fit = sample.quantile(tau, self.coef[:, k], self._resid[:, k])
            gaps.append(list(find_gaps(sample, fit, groups)))
            lost = int(results[:, -1, k].sum())
            share = f"{lost:,} of {method.n_boot:,} resamples"
            # Such resamples lie beyond every bound. One tail has room for only a few.
            if lost > method.n_boot * (1 - method.level) / 2:
                reason = f"the censoring leaves it unidentified in {share}"
                gaps[k].append(Gap(np.ones(sample.p, dtype=bool), reason))
            elif lost:
                remarks.append(
                    f"At tau = {tau:g}, {share} ran out of events. They count with "
                    "the highest quantile that they identify."
                )
        withheld, problems = describe_gaps(gaps, self.taus.tolist(), design.columns)
        if problems:
            warn(" ".join(problems))
        df = sample.df if cluster is None else resampler.units - 1
        uncertainty = Uncertainty.from_draws(results[:, :-1], df)
        return method, Inference(uncertainty, withheld, tuple(problems), tuple(remarks))


def _as_events(values: Any, name: str) -> Mask:
    """Return True where the event was seen, or raise if that is not clear."""
    column = pd.Series(values)
    if not column.isin([0, 1]).all():
        found = column.unique().tolist()
        raise InputError(
            f"{name!r} must be 1 or True where the event was seen and 0 or False where "
            f"the time is censored, but holds {listing(found, 4)}. Pass a comparison, "
            "such as event=data['status'] == 2."
        )
    event = column.to_numpy(dtype=bool)
    if not event.any():
        raise InputError(
            f"{name!r} marks every row as censored, so no quantile is identified. It "
            "must be 1 or True where the event was seen."
        )
    return event


def _unidentified(
    design: Design, data: CensoredProblem, taus: Floats, path: CensoredPath
) -> str:
    """Say which levels the censoring hides, and which coefficients come loose."""
    assert path.ray is not None
    moves = np.abs(data.problem.design.to_original(path.ray))
    moves *= np.abs(design.X).max(axis=0)
    loose = [design.columns[j] for j in np.flatnonzero(moves >= 1e-6 * moves.max())]
    beyond = shorten([f"{tau:g}" for tau in taus[taus - HAIR > path.limit]])
    highest = floor(1000 * (path.limit + HAIR / 2)) / 1000
    cure = f"Use tau up to {highest:g}" if highest else "No level can be estimated"
    if len(design.columns) > 1:
        cure += "; a simpler formula, or merging small groups, may reach further"
    return (
        f"The censoring leaves tau = {beyond} unidentified: past tau = {highest:g}, "
        f"too few events are left to pin down {shorten(loose)}. {cure}."
    )

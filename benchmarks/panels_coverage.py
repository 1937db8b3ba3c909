"""The coverage of the intervals for panels, also where their assumptions fail."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import stats
from scipy.signal import lfilter

import qrlib as qr
from benchmarks.known_truth import Tally, simulate

TAUS, SAMPLES = np.array([0.1, 0.5, 0.9]), 500
NAMED = 0  # the year that a second band names
NORMAL, HEAVY = stats.norm(), stats.t(5)
SKEWED = stats.chi2(5, -5 / 10**0.5, 1 / 10**0.5)


@dataclass(frozen=True)
class Setting:
    """A population in which a unit's effect raises its covariate, level and spread."""

    name: str
    units: int
    periods: int
    errors: Any = NORMAL
    spread: float = 0.5  # the covariate's effect on the scale
    model: Any = qr.rq_panel
    options: dict[str, Any] = field(default_factory=dict)
    cluster: Literal[False] | None = None
    kept: float = 1  # the share of rows; below 1 it varies widely between units
    memory: float = 0  # the errors' correlation from one period to the next
    has_years: bool = False
    fan: float = 0  # how much the spread grows from the first year to the last
    is_dated: bool = True  # whether the table has a column of periods
    is_switched: bool = False  # whether the covariate is 0, and 1 from some period on
    is_late: bool = False  # whether that period is the last, and in half the units
    weigh: Callable[..., np.ndarray] | None = None  # from a generator, x and the years
    passing: float = 0  # the share of the errors' variance that has no memory
    is_bent: bool = False  # whether the covariate moves the upper half alone
    is_mundlak: bool = False  # whether effects are linear in the covariate's mean

    def draw(self, rng: np.random.Generator) -> pd.DataFrame:
        """Return a sample."""
        shape = self.units, self.periods
        effect = rng.chisquare(1, (self.units, 1))
        x = (effect + rng.chisquare(1, shape)) / 2
        u = self.errors.rvs(shape, random_state=rng)
        if self.memory:
            u[:, 1:] *= np.sqrt(1 - self.memory**2)
            u = lfilter([1], [1, -self.memory], u)
        if self.passing:
            u *= np.sqrt(1 - self.passing)
            u += rng.normal(0, np.sqrt(self.passing), shape)
        if self.is_switched:
            start = rng.integers(1, 1.5 * self.periods, effect.shape)
            x = 1.0 * (np.arange(self.periods) >= start)
        if self.is_late:
            x = 1.0 * (np.arange(self.periods) == self.periods - 1) * (start % 2)
        if self.is_mundlak:
            effect = x.mean(axis=1, keepdims=True)
        moved = u.clip(0) if self.is_bent else u
        y = effect + x + (1 + 0.3 * effect) * u + self.spread * x * moved
        unit, year = np.indices(shape)
        y += self.fan * year / (self.periods - 1) * u
        if self.has_years:
            y, x = y + np.sin(year) + year / 4, x + year / 4
        data = pd.DataFrame(
            {"y": y.ravel(), "x": x.ravel(), "unit": unit.ravel(), "year": year.ravel()}
        )
        if self.weigh:
            data["w"] = self.weigh(rng, x, year).ravel()
        data = data if self.is_dated else data.drop(columns="year")
        chance = rng.uniform(2 * self.kept - 1, 1, (self.units, 1))
        return data[(rng.uniform(size=shape) < chance).ravel()]

    def fit(self, data: pd.DataFrame) -> qr.QuantileFit:
        """Return the fit to a sample."""
        formula = "y ~ x | unit" + " + year" * self.has_years
        return self.model(formula, data, TAUS, weights=data.get("w"), **self.options)

    def summary(self, fit: qr.QuantileFit) -> pd.DataFrame:
        """Return the table of a fit's default summary."""
        return fit.summary(cluster=self.cluster).table

    def band(self, fit: qr.QuantileFit, **named: int) -> pd.DataFrame:
        """Return the band of the average unit at x = 1, shaped like a summary."""
        band = fit.confidence_band({"x": 1, **named}, cluster=self.cluster)
        return band.rename(index={0: "x"}).rename_axis("term").stack()

    def height(self, *named: int) -> np.ndarray:
        """Return the average unit's quantile at x = 1. The mean effect is 1."""
        year = np.array(named or range(self.periods))
        spread = 1.3 + self.fan * year.mean() / (self.periods - 1)
        year *= self.has_years
        by_year = np.mean(np.sin(year)) + (1 - self.truth) * year.mean() / 4
        return 1 + spread * self.errors.ppf(TAUS) + self.truth + by_year

    @property
    def truth(self) -> np.ndarray:
        """The slope at each level."""
        q = self.errors.ppf(TAUS)
        return 1 + self.spread * (q.clip(0) if self.is_bent else q)


def log_normal(rng: np.random.Generator, x: np.ndarray, year: np.ndarray) -> np.ndarray:
    """Return weights that go with nothing."""
    return rng.lognormal(0, 0.7, x.shape)


def kernel(rng: np.random.Generator, x: np.ndarray, year: np.ndarray) -> np.ndarray:
    """Return weights that favour the middle years."""
    return stats.norm.pdf(year, year.mean(), 1.5)


def if_treated(rng: np.random.Generator, x: np.ndarray, year: np.ndarray) -> np.ndarray:
    """Return weights that count a treated row four times."""
    return 1 + 3 * x


SWITCH: dict[str, Any] = {"memory": 0.5, "is_switched": True}
LATE: dict[str, Any] = {"memory": 0.8, "is_switched": True, "is_late": True}
FAN: dict[str, Any] = {"has_years": True, "fan": 1.8}
CRE = {"method": "cre"}
PERSISTENT: dict[str, Any] = {"model": qr.rq, "memory": 0.7, "is_switched": True}
SETTINGS = [
    Setting("`rq_panel`", 1000, 8),
    Setting("… uncorrected", 1000, 8, options={"correct_bias": False}),
    Setting("… skewed errors", 1000, 8, SKEWED),
    Setting("… heavy tails, with years", 1000, 8, HEAVY, has_years=True),
    Setting("… 1 to 12 rows a unit", 1000, 12, kept=0.55),
    Setting("… log-normal weights", 1000, 8, weigh=log_normal),
    Setting("… kernel weights over the years", 1000, 8, weigh=kernel),
    Setting(
        "… x switches on, weights go with it",
        1000,
        8,
        is_switched=True,
        weigh=if_treated,
    ),
    Setting(
        "… the same, on in the last period",
        1000,
        8,
        is_switched=True,
        is_late=True,
        weigh=if_treated,
    ),
    Setting("… the spread doubles over the years", 1000, 8, **FAN),
    Setting("… four periods", 1000, 4),
    Setting("… four periods, log-normal weights", 1000, 4, weigh=log_normal),
    Setting("… few units", 50, 20),
    Setting("… AR(1) errors, 0.5", 1000, 8, memory=0.5),
    Setting("… AR(1), 0.8", 1000, 8, memory=0.8),
    Setting("… AR(1), 0.5, x switches on", 1000, 8, **SWITCH),
    Setting("… the same, weights go with x", 1000, 8, weigh=if_treated, **SWITCH),
    Setting("… AR(1), 0.5, x on in the last period", 1000, 8, is_late=True, **SWITCH),
    Setting("… AR(1), 0.8, the same, twice as widening", 1000, 8, spread=1, **LATE),
    Setting("… AR(1), 0.8, the same, but narrowing", 1000, 8, spread=-0.5, **LATE),
    Setting(
        "… AR(1), 0.5, the spread doubles over the years", 1000, 8, memory=0.5, **FAN
    ),
    Setting("… AR(1), 0.8, plus noise", 1000, 8, memory=0.8, passing=0.5),
    Setting("… AR(1), 0.5, no column of periods", 1000, 8, memory=0.5, is_dated=False),
    Setting("… AR(1), 0.5, small", 200, 5, memory=0.5),
    Setting("… x changes the shape", 1000, 8, is_bent=True),
    Setting('`method="cre"`', 1000, 3, options=CRE, is_mundlak=True),
    Setting("… effects not linear in the means", 1000, 3, options=CRE),
    Setting("`rq` with effects", 1000, 8, SKEWED, model=qr.rq),
    Setting("… longer", 100, 30, model=qr.rq),
    Setting("… t errors, 2 df", 100, 30, stats.t(2), model=qr.rq),
    Setting("… with years", 50, 50, SKEWED, model=qr.rq, has_years=True),
    Setting("… AR(1), 0.7, x switches on", 50, 30, **PERSISTENT),
    Setting("… the same, `cluster=False`", 50, 30, cluster=False, **PERSISTENT),
]


def rows(samples: int = SAMPLES) -> Iterator[dict[str, str]]:
    """Yield a row for each setting."""
    for setting in SETTINGS:
        asked: dict[str, Any] = {"default": setting.summary, "band": setting.band}
        if setting.has_years:
            asked["named"] = partial(setting.band, year=NAMED)
        found = simulate(setting.draw, setting.fit, samples, **asked)
        x = Tally(found["default"], "x", setting.truth)
        band = Tally(found["band"], "x", setting.height())
        covers = band.coverage
        if setting.has_years:
            covers += f" ({Tally(found['named'], 'x', setting.height(NAMED)).coverage})"
        yield {
            "Setting": setting.name,
            "Units × periods": f"{setting.units:,} × {setting.periods}",
            "Median bias": x.bias,
            "Covers, %": x.coverage,
            "Width": x.width,
            "Withheld, %": x.withheld,
            "Band covers, %": covers,
            "Band's width": band.width,
        }

"""How often the intervals of `rq_unconditional` and `decompose` hold the truth.

Log wages are ``2.5 + 0.3 x + 0.2 d + (0.4 - 0.1 d + 0.05 x) e``, with ``x`` uniform,
``d`` an indicator that is likelier at high ``x``, and ``e`` normal. The truth comes
from that formula's own distribution function, averaged over 400,000 draws of the
covariates. The real populations are the rows of a data set, each with a little normal
noise on its log response, so that they too have a known truth before rounding.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, stats

import qrlib as qr

POPULATION = 400_000
LEVELS, DECILES = [0.1, 0.5, 0.9], np.arange(1, 10) / 10


NOISE = 0.08  # on a real population's log response

Report = Callable[[np.random.Generator, Any], Any]


def heaped(
    median: float,
    steps: tuple[float, ...] = (5, 1),
    shares: tuple[float, ...] = (0.3, 0.7),
    rounding: Callable[[Any], Any] = np.round,
    minimum: float = 0,
) -> Report:
    """Round these `shares` of wages to these `steps`; raise 70% to any `minimum`."""

    def report(rng: np.random.Generator, y: Any) -> Any:
        wages = median * np.exp(y - 2.6)
        step = np.take(steps, np.cumsum(shares).searchsorted(rng.uniform(size=len(y))))
        rounded = np.maximum(step * rounding(wages / step), min(steps))
        if minimum:
            rounded[(wages < minimum) & (rng.uniform(size=len(y)) < 0.7)] = minimum
        return np.log(rounded / median) + 2.6

    return report


def bracketed(rng: np.random.Generator, y: Any) -> Any:
    """Report the middles of uneven brackets, at a median wage of $20."""
    edges = np.array([0, 5, 7.5, 10, 12.5, 15, 20, 25, 30, 40, 50, 75, 100, 150])
    middles = (edges[1:] + edges[:-1]) / 2
    return np.log(middles[edges[1:-1].searchsorted(20 * np.exp(y - 2.6))] / 20) + 2.6


def counted(rng: np.random.Generator, y: Any) -> Any:
    """Report whole numbers from 0 up, with a median of 2, in units of a third."""
    return np.round(3 * y - 6).clip(0) / 3


class Setting(NamedTuple):
    """One way of drawing samples."""

    name: str
    n: int
    error: Any = stats.norm
    in_dollars: bool = False
    report: Report | None = None  # turns log wages into those that people report
    real: tuple[str, str, str, str] | None = None  # a data set, and its y, x and d
    weighted: bool = False
    cluster_size: int = 0
    periods: int = 0
    trend: float = 0  # of log wages, in each period
    curved: bool = False
    ignore_clusters: bool = False


FOUR_GRIDS = (10, 5, 1, 0.25), (0.1, 0.2, 0.45, 0.25)
WAGES = "south_wages", "wage", "education", "city"
INCOMES = "savings", "income", "age", "married"

EFFECTS = [
    Setting("Normal errors", 200),
    Setting("Normal errors", 1000),
    Setting("Normal errors", 10_000),
    Setting("t errors, 3 df", 1000, error=stats.t(3)),
    Setting("Wages in dollars, skewed", 2000, in_dollars=True),
    Setting("Heaped, median wage $25", 2000, report=heaped(25)),
    Setting("Heaped, median wage $25", 10_000, report=heaped(25)),
    Setting("Heaped, median wage $13", 2000, report=heaped(13)),
    Setting("Heaped, median wage $13", 10_000, report=heaped(13)),
    Setting("Heaped, median wage $9", 2000, report=heaped(9)),
    Setting("Heaped, $13, weights", 2000, report=heaped(13), weighted=True),
    Setting("Heaped, $17, minimum $7.25", 2000, report=heaped(17, minimum=7.25)),
    Setting("Heaped, $22, minimum $10", 2000, report=heaped(22, minimum=10)),
    Setting("Heaped, $30, minimum $15", 2000, report=heaped(30, minimum=15)),
    Setting("Heaped, $15, rounded down", 2000, report=heaped(15, rounding=np.floor)),
    Setting("Heaped, $20, rounded up", 2000, report=heaped(20, rounding=np.ceil)),
    Setting(
        "Fails: $15, all rounded down to $1",
        2000,
        report=heaped(15, (1,), (1,), np.floor),
    ),
    Setting("Real wages, not rounded", 20_000, real=WAGES),
    Setting("Heaped, real wages", 2000, report=heaped(20, *FOUR_GRIDS), real=WAGES),
    Setting("Heaped, real wages", 20_000, report=heaped(20, *FOUR_GRIDS), real=WAGES),
    Setting("Heaped, real incomes", 2000, report=heaped(33, *FOUR_GRIDS), real=INCOMES),
    Setting(
        "The same, rounded down",
        2000,
        report=heaped(33, *FOUR_GRIDS, np.floor),
        real=INCOMES,
    ),
    Setting("Middles of uneven brackets", 2000, report=bracketed),
    Setting("Counts, a fifth of them 0", 2000, report=counted),
    Setting("Low wages oversampled, weights", 2000, weighted=True),
    Setting("50 clusters", 2000, cluster_size=40),
    Setting("1,000 units absorbed, 8 periods", 8000, cluster_size=8, periods=8),
    Setting("Fails: 50 clusters ignored", 2000, cluster_size=40, ignore_clusters=True),
]
PANEL = Setting("250 units, 8 periods", 2000, cluster_size=8, periods=8, trend=0.03)
BANDS = [
    PANEL,
    PANEL._replace(name="50 units, 8 periods", n=400),
    PANEL._replace(name="1,000 units, 2 periods", cluster_size=2, periods=2),
    PANEL._replace(name="250 units, heaped, $13", report=heaped(13)),
]
# The rows of a band: for the average unit, and in its first period or the average one.
AT = pd.DataFrame({"x": [-1.0, 0, 1], "d": [0, 0, 1]})
GAPS = [
    Setting("Normal errors", 400),
    Setting("Normal errors", 2000),
    Setting("Heaped, median wage $25", 2000, report=heaped(25)),
    Setting("Heaped, median wage $13", 2000, report=heaped(13)),
    Setting("Heaped, $20, rounded down", 2000, report=heaped(20, rounding=np.floor)),
    Setting("Heaped, $17, minimum $5.15", 2000, report=heaped(17, minimum=5.15)),
    Setting("Low wages oversampled, weights", 2000, weighted=True),
    Setting("50 clusters", 2000, cluster_size=40),
    Setting("Fails: a curve fitted by a line", 2000, curved=True),
]


def rows(samples: int = 1000) -> Iterator[dict[str, str]]:
    """Yield a row for each setting."""
    warnings.simplefilter("ignore", qr.QrlibWarning)
    for setting in EFFECTS:
        yield _effects(setting, samples)
    for setting in BANDS:
        yield _bands(setting, samples // 2)
    for setting in GAPS:
        yield _gaps(setting, 3 * samples // 10)


def _shared_normal(rng: np.random.Generator, n: int, size: int) -> Any:
    """Return standard normals that are correlated by 0.3 within clusters of `size`."""
    if not size:
        return rng.normal(size=n)
    return 0.3**0.5 * rng.normal(size=n // size).repeat(size) + rng.normal(
        0, 0.7**0.5, n
    )


def _people(rng: np.random.Generator, n: int, setting: Setting) -> pd.DataFrame:
    """Return covariates, and the location and scale of each person's log wage."""
    if setting.real:
        return _real(*setting.real).sample(
            n, replace=True, random_state=rng, ignore_index=True
        )
    x = 4 * stats.norm.cdf(_shared_normal(rng, n, setting.cluster_size)) - 2
    d = (rng.uniform(size=n) < 0.5 + 0.12 * x).astype(int)
    location = 2.5 + 0.3 * x + 0.2 * d + 0.2 * (x + 1).clip(0) ** 2 * setting.curved
    unit = np.arange(n) // (setting.cluster_size or 1)
    if setting.periods:  # an effect that goes with the unit's covariates
        location += 0.3 * pd.Series(x).groupby(unit).transform("mean").to_numpy()
    scale = 0.4 - 0.1 * d + 0.05 * x
    year = np.arange(n) % (setting.periods or 1)
    columns = {"x": x, "d": d, "unit": unit, "year": year}
    return pd.DataFrame(columns | {"m": location + setting.trend * year, "s": scale})


@cache
def _real(name: str, y: str, x: str, d: str) -> pd.DataFrame:
    data = qr.load_dataset(name)
    location = 2.6 + np.log(data[y] / data[y].median())
    return pd.DataFrame({"x": data[x], "d": data[d], "m": location, "s": NOISE})


def _sample(seed: int, setting: Setting) -> pd.DataFrame:
    rng, n = np.random.default_rng(seed), setting.n * (1 + setting.weighted)
    data = _people(rng, n, setting)
    ranks = stats.norm.cdf(_shared_normal(rng, n, setting.cluster_size))
    y = data["m"] + data["s"] * setting.error.ppf(ranks)
    if setting.report:
        y = setting.report(rng, y.to_numpy())
    data = data.assign(y=np.exp(y) if setting.in_dollars else y, w=1.0)
    if setting.weighted:
        data["w"] = np.where(y < 2.6, 4 / 3, 4.0)
        data = data[rng.uniform(size=n) < 1 / data["w"]]
    return data


def _quantile(people: pd.DataFrame, error: Any, tau: float) -> float:
    m, s = people["m"].to_numpy(), people["s"].to_numpy()
    return float(
        optimize.newton(
            lambda q: error.cdf((q - m) / s).mean() - tau,
            np.quantile(m, tau),
            lambda q: (error.pdf((q - m) / s) / s).mean(),
        )
    )


def _true_effects(setting: Setting) -> Any:
    rng, real, truth = np.random.default_rng(0), setting.real, []
    people = _real(*real) if real else _people(rng, POPULATION, setting)
    X = people[["x", "d"]]
    X = X - (
        X.groupby(people["unit"]).transform("mean") if setting.periods else X.mean()
    )
    for tau in LEVELS:
        q = _quantile(people, setting.error, tau)
        z = (q - people["m"]) / people["s"]
        density = (setting.error.pdf(z) / people["s"]).mean()
        slopes = np.linalg.lstsq(X, -setting.error.cdf(z) / density)[0]
        truth.append(slopes * np.exp(q * setting.in_dollars))
    return np.ravel(truth)


def _true_heights(setting: Setting) -> Any:
    """Return the true band at `AT`, in the average period and in the first."""
    people, truth = _people(np.random.default_rng(0), POPULATION, setting), []
    X, is_first = people[["x", "d"]], people["year"] == 0
    within = X - X.groupby(people["unit"]).transform("mean")
    within -= within.groupby(people["year"]).transform("mean")
    for tau in LEVELS:
        q = _quantile(people, setting.error, tau)
        z = (q - people["m"]) / people["s"]
        rif = (
            q
            + (tau - setting.error.cdf(z)) / (setting.error.pdf(z) / people["s"]).mean()
        )
        slopes = np.linalg.lstsq(within, rif)[0]
        rest = rif - X @ slopes
        truth.append([AT @ slopes + part.mean() for part in (rest, rest[is_first])])
    return np.transpose(truth, (1, 0, 2)).ravel()


def _true_gaps(setting: Setting) -> Any:
    people = _people(np.random.default_rng(0), POPULATION, setting)
    first, second = people[people["d"] == 0], people[people["d"] == 1]
    as_first = second.assign(m=second["m"] - 0.2, s=second["s"] + 0.1)
    a, b, c = (
        np.array([_quantile(each, setting.error, tau) for tau in DECILES])
        for each in (first, as_first, second)
    )
    return np.column_stack([c - a, b - a, c - b])


def _options(setting: Setting) -> dict[str, Any]:
    is_clustered = setting.cluster_size and not setting.ignore_clusters
    return {"cluster": "unit"} if is_clustered else {}


def _effects(setting: Setting, samples: int) -> dict[str, str]:
    formula, tables = "y ~ x + d" + " | unit" * bool(setting.periods), []
    for seed in range(1, samples + 1):
        fit = qr.rq_unconditional(formula, _sample(seed, setting), LEVELS, weights="w")
        table = fit.summary(**_options(setting)).table
        tables.append(table.drop("Intercept", level="term", errors="ignore"))
    return _row("`rq_unconditional`", setting, tables, _true_effects(setting), "–")


def _bands(setting: Setting, samples: int) -> dict[str, str]:
    tables = []
    for seed in range(1, samples + 1):
        data = _sample(seed, setting)
        fit = qr.rq_unconditional("y ~ x + d | unit + year", data, LEVELS)
        bands = map(fit.confidence_band, (AT, AT.assign(year=0)))
        tables.append(
            pd.concat(band.stack().swaplevel().sort_index() for band in bands)
        )
    return _row("Its `confidence_band`", setting, tables, _true_heights(setting), "–")


def _gaps(setting: Setting, samples: int) -> dict[str, str]:
    truth, tables, whole = _true_gaps(setting), [], []
    for seed in range(1, samples + 1):
        gap = qr.decompose("y ~ x", _sample(seed, setting), group="d", weights="w")
        summary = gap.summary(**_options(setting))
        tables.append(summary.table)
        bands = map(summary.uniform_band, gap.params.index)
        pairs = zip(bands, truth.T, strict=True)
        whole.append([((b["lower"] < t) & (t < b["upper"])).all() for b, t in pairs])
    uniform = ", ".join(f"{100 * share:.0f}" for share in np.mean(whole, axis=0))
    return _row("`decompose`", setting, tables, truth.ravel(), uniform)


def _row(
    call: str, setting: Setting, tables: list[pd.DataFrame], truth: Any, uniform: str
) -> dict[str, str]:
    columns = ["estimate", "lower", "upper"]
    estimate, lower, upper = np.array([t[columns] for t in tables]).transpose(2, 0, 1)
    has_interval = np.isfinite(lower).mean(axis=0) > 0.5  # none is given on a spike
    estimate, lower, upper, truth = (
        each[..., has_interval] for each in (estimate, lower, upper, truth)
    )
    covered = 100 * ((lower < truth) & (truth < upper)).mean(axis=0)
    needed = 2 * np.quantile(np.abs(estimate - truth), 0.95, axis=0)
    return {
        "Call": call,
        "Setting": setting.name.replace("$", r"\$"),
        "Rows": f"{setting.n:,}",
        "Covers, %": f"{covered.mean():.1f}",
        "Least to most": f"{covered.min():.1f} to {covered.max():.1f}",
        "Width": f"{np.mean(np.nanmedian(upper - lower, axis=0) / needed):.2f}",
        "Uniform, %": uniform,
    }

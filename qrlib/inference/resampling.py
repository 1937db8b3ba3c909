"""Seeded resamples of the rows, spread over workers, with a progress bar."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import pdtr

from qrlib.errors import InputError
from qrlib.progress import progress
from qrlib.validation import Floats, Indices, require_integer

Counts = NDArray[np.uint8]

# A chunk of resamples holds at most this many counts, which bounds the memory.
_CHUNK_COUNTS = 2**24

# The table of Poisson counts has an entry for every 16 random bits.
_TABLE_SIZE = 2**16
_LARGEST_COUNT = 11  # a larger one is too rare to get an entry
_SHORTFALL = 6  # standard deviations, so that a total all but never exceeds its aim


@dataclass(frozen=True, eq=False)
class Resampler:
    """A way to resample `n_rows` rows: singly, by cluster or in moving blocks.

    Attributes
    ----------
    n_rows : int
    cluster : ndarray of int, optional
        Each row's cluster, numbered from 0. Whole clusters are drawn.
    block : int, optional
        Runs of this many consecutive rows are drawn. They wrap from the last row
        to the first, so that every row is equally likely.

    Examples
    --------
    >>> Resampler(20, block=3).counts(np.random.default_rng(0), 2).sum(axis=1)
    array([20, 20], dtype=uint64)
    """

    n_rows: int
    cluster: Indices | None = None
    block: int | None = None

    def __post_init__(self) -> None:
        if self.block is None:
            return
        if self.cluster is not None:
            raise InputError("Pass cluster or block, not both.")
        require_integer(self.block, "block", 1)
        if self.block > self.n_rows / 4:
            raise InputError(
                f"block={self.block} leaves fewer than four blocks in {self.n_rows} "
                f"rows. The cube root, {self.n_rows ** (1 / 3):.0f}, is a usual choice."
            )

    @property
    def units(self) -> int:
        """The number of rows, clusters or blocks in a resample."""
        if self.cluster is not None:
            return int(self.cluster.max()) + 1
        return -(-self.n_rows // (self.block or 1))

    def counts(self, rng: np.random.Generator, size: int) -> Counts:
        """Return how often each row appears in each of `size` resamples."""
        n = self.n_rows
        if self.block is None:
            counts = _multinomial(rng, self.units, size)
            return counts if self.cluster is None else counts[:, self.cluster]
        counts = np.empty((size, n), dtype=np.uint8)
        for row in counts:
            starts = rng.integers(n, size=self.units)
            drawn = np.add.outer(starts, np.arange(self.block)).ravel()[:n] % n
            row[:] = np.bincount(drawn, minlength=n)
        return counts


def resample(
    refit: Callable[[Counts], Floats],
    resampler: Resampler,
    *,
    n_boot: int = 1000,
    seed: int = 0,
    n_jobs: int = 1,
    chunk: int = 500,
) -> Floats:
    """Return the results of `refit` on `n_boot` resamples, one a row.

    The resamples are made in chunks, each from its own stream of random numbers,
    so they are the same for any number of workers and any joblib back end.

    Parameters
    ----------
    refit : callable
        Takes counts of shape (b, n_rows) and returns an array with b rows.
    resampler : Resampler
    n_boot, seed : int
        The number of resamples, and the seed that fixes them.
    n_jobs : int
        The number of joblib workers; -1 uses every core.
    chunk : int
        The most resamples to give `refit` at once.

    Examples
    --------
    >>> y = np.arange(100.0)
    >>> means = resample(lambda counts: counts @ y / 100, Resampler(100))
    >>> round(float(means.std()))
    3
    """
    require_integer(n_boot, "n_boot", 2)
    require_integer(seed, "seed", 0)
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise InputError(
            f"n_jobs must be a number of workers, or -1 for all, but got {n_jobs!r}."
        )
    chunk = max(1, min(chunk, _CHUNK_COUNTS // resampler.n_rows))
    n_chunks = -(-n_boot // chunk)
    sizes = np.diff(np.arange(n_chunks + 1) * n_boot // n_chunks)
    tasks = zip(np.random.SeedSequence(seed).spawn(n_chunks), sizes, strict=True)
    results: Iterable[Floats]
    if n_jobs == 1:
        results = (_run_chunk(refit, resampler, *task) for task in tasks)
    else:
        from joblib import Parallel, delayed

        results = Parallel(n_jobs, return_as="generator")(
            delayed(_run_chunk)(refit, resampler, *task) for task in tasks
        )
    done = []
    with progress("Resampling", n_boot) as advance:
        for result in results:
            done.append(result)
            advance(len(result))
    return np.concatenate(done)


def _multinomial(rng: np.random.Generator, n: int, size: int) -> Counts:
    """Return `size` tallies of `n` draws with replacement from `n` items.

    Given their total, independent Poisson counts are such a tally. So look up counts
    whose total falls a little short of `n`, and draw only the remainder.
    """
    # With np.bincount of rng.integers instead, the whole bootstrap takes 26% longer at
    # 3,000 rows and 13% at 100,000. rng.multinomial is ten times slower than that pair.
    mean = max(1 - _SHORTFALL / np.sqrt(n), 0)
    values = np.arange(_LARGEST_COUNT + 1)
    edges = np.round(_TABLE_SIZE * pdtr(values, mean)).astype(int)
    table = values.astype(np.uint8).repeat(np.diff(edges, prepend=0))
    counts = np.empty(size * n, dtype=np.uint8)
    for first in range(0, len(counts), _TABLE_SIZE):
        piece = counts[first : first + _TABLE_SIZE]
        bits = rng.bit_generator.random_raw(len(piece) // 4 + 1).view(np.uint16)
        table.take(bits[: len(piece)], out=piece, mode="clip")
    short = (n - counts.reshape(size, n).sum(axis=1, dtype=np.int32)).clip(0)
    drawn = np.repeat(n * np.arange(size), short) + rng.integers(n, size=short.sum())
    np.add.at(counts, drawn, np.uint8(1))
    return counts.reshape(size, n)


def _run_chunk(
    refit: Callable[[Counts], Floats],
    resampler: Resampler,
    seed: np.random.SeedSequence,
    size: int,
) -> Floats:
    return refit(resampler.counts(np.random.default_rng(seed), size))

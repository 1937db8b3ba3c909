"""One coefficient's numbers as the text of a table's cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

_MOST_DECIMALS, _LARGEST = 6, 1e10  # past either, a row is written with exponents


@dataclass(frozen=True)
class Style:
    """What a cell shows, as `table` documents it; `stars` holds the thresholds."""

    intervals: bool
    stars: Sequence[float]
    digits: int | None

    def cells(self, numbers: pd.DataFrame) -> list[str]:
        """Return a cell for each column: the estimate, and on a second line its error.

        `numbers` has a row for each column of the table, NaN where the model lacks
        the term. Its ``has_errors`` tells a withheld error from a fit without any.
        """
        spec, cells = self._format(numbers), []
        for row in numbers.to_dict("records"):
            if np.isnan(row["estimate"]):
                cells.append("")
                continue
            stars = "*" * sum(row["p_value"] < limit for limit in self.stars)
            below = f"\n{self._below(row, spec)}" if row["has_errors"] else ""
            cells.append(f"{row['estimate']:{spec}}{stars}{below}")
        return cells

    def _below(self, row: dict, spec: str) -> str:
        if self.intervals and not np.isnan(row["lower"]):
            return f"[{row['lower']:{spec}}, {row['upper']:{spec}}]".replace("inf", "∞")
        if np.isnan(row["std_error"]):
            return "[—]" if self.intervals else "(—)"
        return f"({row['std_error']:{spec}})".replace("inf", "∞")

    def _format(self, numbers: pd.DataFrame) -> str:
        """Show two digits of the smallest error, or three of the largest estimate."""
        if self.digits is not None:
            return f"z.{self.digits}f"
        errors, largest = numbers["std_error"], numbers["estimate"].abs().max()
        known = errors[np.isfinite(errors)]
        scale = known.min() if len(known) else largest / 10
        decimals = max(0, 1 - int(np.floor(np.log10(scale)))) if scale > 0 else 0
        is_plain = decimals <= _MOST_DECIMALS and largest < _LARGEST
        return f"z.{decimals}f" if is_plain else "z.3e"

    def legend(self) -> str:
        """Return the sentence that explains the stars."""
        limits = enumerate(sorted(self.stars, reverse=True), 1)
        return (
            ", ".join(f"{'*' * count} p < {limit:g}" for count, limit in limits) + "."
        )

"""Tables for a paper.

`build` gathers the fits, `cells` turns numbers into text, and `result` shows and writes
the table, with `typeset` for LaTeX and Word.
"""

from qrlib.reporting.build import table
from qrlib.reporting.result import RegressionTable

__all__ = ["RegressionTable", "table"]

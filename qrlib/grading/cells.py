"""The cells of a notebook, read from a file as any editor may have saved it."""

import json
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

from qrlib.errors import InputError
from qrlib.grading.pictures import attached

MAX_CELLS = 1000


class Role(Enum):
    """What a cell is for, according to its nbgrader metadata."""

    FREE = auto()  # Students may edit it, and it earns nothing.
    GIVEN = auto()  # Read-only.
    ANSWER = auto()  # Code that the checks below it put to the test.
    CHECK = auto()
    WRITTEN = auto()  # Marked by hand.


@dataclass(frozen=True)
class Cell:
    """One cell, without its outputs. `name` is nbgrader's ``grade_id``."""

    source: str
    is_code: bool = True
    role: Role = Role.FREE
    name: str = ""
    id: str = ""
    points: float = 0.0
    is_task: bool = False  # Marked by hand for work that may be anywhere.
    # Left out of `repr`, from which stored results have the master's fingerprint.
    pictures: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @property
    def is_question(self) -> bool:
        """Whether the cell earns points."""
        return self.role in (Role.CHECK, Role.WRITTEN)

    @property
    def is_answer(self) -> bool:
        """Whether the student is meant to fill the cell in."""
        return self.role in (Role.ANSWER, Role.WRITTEN)

    @property
    def unmarked(self) -> "Cell":
        """The same content in an ordinary cell."""
        return Cell(self.source, self.is_code, pictures=self.pictures)

    @cached_property
    def text(self) -> str:
        """The source without the blank lines and line ends that editors change."""
        lines = (line.rstrip() for line in self.source.splitlines())
        return "\n".join(line for line in lines if line)


def decode_notebook(content: bytes) -> dict[str, Any]:
    """Return the JSON of a notebook file, or raise an error that names the fault."""
    if not content.strip():
        raise InputError("The file is empty.")
    try:
        notebook = json.loads(content)
    except UnicodeDecodeError:
        raise InputError(
            "The file is not UTF-8 text. Save it again from Jupyter, as .ipynb."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The file is cut short, damaged or not a notebook (bad JSON: {error}). "
            "Save it again from Jupyter, as .ipynb."
        ) from None
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise InputError("The file is JSON, but not a notebook of format 4.")
    return notebook


def cells_of(notebook: dict[str, Any]) -> list[Cell]:
    """Return a notebook's cells, whatever else is wrong with its metadata.

    Examples
    --------
    >>> cells_of({"cells": [{"cell_type": "code", "source": ["x = ", "1"]}]})[0].source
    'x = 1'
    """
    if len(notebook["cells"]) > MAX_CELLS:
        raise InputError(f"The notebook has more than {MAX_CELLS} cells.")
    cells = []
    for number, raw in enumerate(notebook["cells"], start=1):
        try:
            cells.append(_cell(raw))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(f"Cell {number} of the notebook is damaged.") from None
    return cells


def _cell(raw: dict[str, Any]) -> Cell:
    marks = (raw.get("metadata") or {}).get("nbgrader") or {}
    if marks.get("task") or (marks.get("grade") and marks.get("solution")):
        role = Role.WRITTEN
    elif marks.get("solution"):
        role = Role.ANSWER
    elif marks.get("grade"):
        role = Role.CHECK
    else:
        role = Role.GIVEN if marks.get("locked") else Role.FREE
    return Cell(
        source=printable("".join(raw["source"])).replace("\r\n", "\n"),
        is_code=raw["cell_type"] == "code",
        role=role,
        name=str(marks.get("grade_id", "")),
        id=str(raw.get("id", "")),
        points=float(marks.get("points") or 0),
        is_task=bool(marks.get("task")),
        pictures=attached(raw.get("attachments")),
    )


def printable(text: str) -> str:
    """Replace the lone surrogates that JSON and file names allow but UTF-8 does not."""
    return text.encode(errors="replace").decode()

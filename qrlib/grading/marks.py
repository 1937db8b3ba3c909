"""marks.csv, where an instructor marks written answers and overrules checks.

The ``key`` column holds the format's version and fingerprints of the student and
of the answer. So a mark finds its student after a spreadsheet has turned ``007``
into ``7``, and a mark for an answer that has since changed is noticed.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from qrlib.errors import InputError
from qrlib.grading.pictures import without_pictures
from qrlib.grading.results import Status
from qrlib.grading.sheets import read_csv, to_csv
from qrlib.grading.store import Record, digest, write_whole

COLUMNS = (
    "student",
    "question",
    "points",
    "max_points",
    "comment",
    "recheck",
    "answer",
    "key",
)
_KEY = re.compile(r"v1-(?P<student>[0-9a-f]{12})-(?P<answer>[0-9a-f]{12})")
_MAX_ANSWER = 5000  # Characters in the sheet. The feedback page has all of them.


@dataclass(frozen=True)
class Mark:
    """What the instructor entered for one answer."""

    points: float | None
    comment: str
    recheck: bool


@dataclass(frozen=True)
class Total:
    """A student's points, by hand where given and otherwise by the checks.

    None means "not judged". `to_mark` counts the answers that wait for the instructor.
    """

    marks: dict[str, Mark]
    points: dict[str, float | None]
    score: float | None
    to_mark: int | None


class Marks:
    """The rows of marks.csv. No row or column that was entered is ever dropped."""

    def __init__(
        self, path: Path, maxima: Mapping[str, float], students: Collection[str]
    ) -> None:
        self.path = path
        self.maxima = maxima
        self.rows: dict[tuple[str, str], dict[str, str]] = {}
        required = ("student", "question", "points")
        sheet = read_csv(path, required) if path.exists() else {}
        sheet = {n: dict.fromkeys(COLUMNS, "") | row for n, row in sheet.items()}
        names = defaultdict(set)  # The names beside each student's keys.
        for row in sheet.values():
            row["student"] = unicodedata.normalize("NFC", row["student"])
            if key := _KEY.fullmatch(row["key"]):
                names[key["student"]].add(row["student"])
        for number, row in sheet.items():
            try:
                self._add(row, students, names)
            except InputError as error:
                raise InputError(f"Row {number} of {path}: {error}") from None

    def _add(
        self,
        row: dict[str, str],
        students: Collection[str],
        names: Mapping[str, set[str]],
    ) -> None:
        question, name = row["question"], row["student"]
        key = _KEY.fullmatch(row["key"])
        if row["key"] and not key:
            raise InputError(
                f"the key {row['key']!r} is damaged or from a later qrlib."
            )
        if key and key["student"] != _short(name) and len(names[key["student"]]) > 1:
            # A spreadsheet would have changed the name in all of the student's rows.
            # So this is a copy of someone's row, with another name typed into it.
            key, row["key"], row["recheck"] = None, "", ""
        if key and name in students and key["student"] != _short(name):
            raise InputError(
                f"the key is not {name}'s. Empty it in a row that you add."
            )
        if not key and name not in students:
            raise InputError(f"there is no student {name!r}.")
        if question not in self.maxima and (row["points"] or row["comment"]):
            raise InputError(f"the master has no question {question!r}.")
        points = _points(row["points"])
        if points is not None and points > self.maxima[question]:
            raise InputError(
                f"{points:g} is more than the {self.maxima[question]:g} points "
                f"of {question}."
            )
        place = (key["student"] if key else _short(name), question)
        if place in self.rows:
            raise InputError(f"{name} already has a row for {question}.")
        row["points"] = "" if points is None else f"{points:g}"
        self.rows[place] = row

    def total(self, record: Record) -> Total:
        """Bring a student's rows up to date, and add up their points."""
        marks, result = self._update(record), record.result
        by_hand = {
            q: mark.points for q, mark in marks.items() if mark.points is not None
        }
        points = {q: (result.points | by_hand).get(q) for q in self.maxima}
        known = [value for value in points.values() if value is not None]
        waiting = len(points) - len(known) + sum(m.recheck for m in marks.values())
        has_run = result.status not in (Status.UNREADABLE, Status.WRONG_ASSIGNMENT)
        score = sum(known) if known else None
        return Total(marks, points, score, waiting if has_run or known else None)

    def _update(self, record: Record) -> dict[str, Mark]:
        student, written, marks = _short(record.student), record.result.written, {}
        keys = {question: _keys(record, question) for question in self.maxima}
        for question, maximum in self.maxima.items():
            if question in written:
                self.rows.setdefault((student, question), dict.fromkeys(COLUMNS, ""))
            row = self.rows.get((student, question))
            if row is None:
                continue
            # A row that overrules a check may be a copy of any of the student's rows.
            sources = [question] if question in written else self.maxima
            current = {"", *(key for source in sources for key in keys[source])}
            if row["points"] and row["key"] not in current:
                row["recheck"] = "The answer has changed since it was marked."
            answer = " ".join(without_pictures(written.get(question, "")).split())
            row.update(student=record.student, key=keys[question][0])
            row.update(question=question, max_points=f"{maximum:g}")
            row["answer"] = answer[:_MAX_ANSWER]
            points = _points(row["points"])
            marks[question] = Mark(points, row["comment"], bool(row["recheck"]))
        return marks

    def save(self) -> None:
        """Write the rows question by question, the order in which people mark."""
        order = {question: number for number, question in enumerate(self.maxima)}
        rows = sorted(
            self.rows.values(),
            key=lambda row: (order.get(row["question"], -1), row["student"].casefold()),
        )
        columns = dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)])
        write_whole(self.path, to_csv(list(columns), rows))


def _keys(record: Record, question: str) -> list[str]:
    """Return an answer's key, and the one it had when pictures were not counted."""
    answer = " ".join(record.result.written.get(question, "").split())
    return [
        f"v1-{_short(record.student)}-{_short(answer + pictures or record.file_digest)}"
        for pictures in (record.result.attached.get(question, ""), "")
    ]


def _short(text: str) -> str:
    return digest(text)[:12]


def _points(text: str) -> float | None:
    """Read a mark. A comma before three digits could mean thousands, so is refused."""
    if not text:
        return None
    if not re.fullmatch(r"\d+\.?\d*|\.\d+|\d+,\d\d?", text):
        raise InputError(f"points must be a number such as 2 or 1.5, not {text!r}.")
    return float(text.replace(",", "."))

"""Decide which stored row, if any, each new submission continues.

A platform's id says who a student is. A file's name does not: two latecomers may each
send ``munich_rent.ipynb``. So where only the name ties a new notebook to a row, and
nothing shows that the class is the same, the user has to say.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from qrlib.errors import InputError
from qrlib.grading.assignment import Assignment
from qrlib.grading.choice import choose
from qrlib.grading.platforms import canvas
from qrlib.grading.platforms.base import NOTEBOOK, squeezed, upload_of
from qrlib.grading.store import Record
from qrlib.grading.submissions import Submission

_NOBODYS_NAME = re.compile(
    r"(assignment|copyof|copy|exercise|final|(home)?work|hw|notebook|solutions?"
    r"|submission|untitled|\d)*"
)


@dataclass(frozen=True)
class Placed:
    """The submissions to grade, each under its row's name, and the rows replaced."""

    submissions: list[Submission]
    replaced: list[str]


def place(
    found: list[Submission],
    stored: list[Record],
    assignment: Assignment,
    source: Path,
    *,
    may_replace: bool,
) -> Placed:
    """Give each submission its row, or raise rather than risk another student's."""
    if not stored:
        return Placed(found, [])
    rows = _Rows(stored, {submission.student for submission in found})
    pairs = []
    for submission in found:
        choice = choose(assignment, submission)
        pairs.append((submission, choice.digest, rows.take(submission, choice.file)))
    is_same_class = any(old and new and old.file_digest == new for _, new, old in pairs)

    placed, doubtful = Placed([], []), []
    for submission, new, old in pairs:
        if old is None:
            placed.submissions.append(submission)
            continue
        if old.displaced == new and not (may_replace or submission.is_named):
            continue  # The notebook that --student put in its place still stands.
        has_id = submission.platform not in ("", "github")
        submission = replace(submission, student=old.student)
        if not submission.platform and old.platform:
            submission = replace(
                submission, platform=old.platform, lms_id=old.lms_id, name=old.name
            )
        if submission.is_named:
            first = old.file_digest if old.displaced is None else old.displaced
            submission = replace(submission, displaced=None if first == new else first)
        placed.submissions.append(submission)
        if old.file_digest in ("", new):
            continue
        placed.replaced.append(old.student)
        is_known_class = is_same_class or old.source == str(source.resolve())
        is_own_name = is_known_class and not _is_nobodys(old.student, assignment.name)
        is_sure = (has_id or is_own_name) and not NOTEBOOK.search(source.name)
        if not (is_sure or may_replace or submission.is_named):
            doubtful.append(old.student)
    if doubtful:
        raise InputError(
            f"Another notebook has already been graded as {', '.join(doubtful)}, so "
            "nothing was changed. If the new one is someone else's, grade it alone "
            "with --student NAME. If it is the same student's, pass --replace."
        )
    return placed


class _Rows:
    """The stored rows, each of which can be taken once."""

    def __init__(self, stored: list[Record], present: set[str]) -> None:
        self.by_name = {record.student: record for record in stored}
        absent = [record for record in stored if record.student not in present]
        keys = [
            (key, record) for record in absent for key in _keys(record, record.file)
        ]
        counts = Counter(key for key, _ in keys)
        self.by_key = {key: record for key, record in keys if counts[key] == 1}

    def take(self, submission: Submission, file: str) -> Record | None:
        keys = _keys(submission, file) if submission.platform else []
        others = [self.by_key[key].student for key in keys if key in self.by_key]
        names = [name for name in [submission.student, *others] if name in self.by_name]
        return self.by_name.pop(names[0]) if names else None


def _keys(one: Record | Submission, file: str) -> list[tuple[str, ...]]:
    """Return what stays the same when a row's name changes between two downloads."""
    keys: list[tuple[str, ...]] = []
    if one.platform not in ("", "github") and one.lms_id:
        keys.append((one.platform, one.lms_id))
    if one.platform == "canvas":  # An upload keeps its number when anonymity ends.
        readings = canvas.readings(upload_of(file).name)
        keys += [("upload", str(o.order)) for o in readings if o.id == one.lms_id]
    return [*keys, ("file", file)] if file else keys


def _is_nobodys(student: str, assignment: str) -> bool:
    """Return whether a name is one that any student's file might have."""
    name = squeezed(student)
    rest = name.replace(squeezed(assignment), "")
    return not name.isdecimal() and bool(_NOBODYS_NAME.fullmatch(rest))

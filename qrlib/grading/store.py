"""The results kept in the output folder, from which a run resumes."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from qrlib.errors import InputError
from qrlib.grading.platforms import PLATFORMS
from qrlib.grading.platforms.base import Download, upload_of
from qrlib.grading.results import Result, Status
from qrlib.grading.sheets import read_csv

FORMAT = 2


@dataclass
class Record:
    """One student's result, and fingerprints of what it was computed from.

    `lms_id` and `name` are as `platform` gave them, and `source` is the folder or zip.
    `displaced` is the fingerprint of a notebook that ``--student`` put this one over.
    """

    student: str
    lms_id: str
    late: bool
    file: str
    file_digest: str
    master_digest: str
    settings_digest: str
    file_notes: list[str]
    result: Result
    platform: str = ""
    name: str = ""
    source: str = ""
    displaced: str | None = None


class Store:
    """The ``results`` folder of one assignment's output."""

    def __init__(self, out: Path, assignment: str) -> None:
        self.out = out
        self.index = out / "results" / "index"
        self.state: dict[str, Any] = {"assignment": assignment, "sheet": ""}
        if self.index.exists():
            self.state = _load(self.index) or self.state
        if self.state["assignment"] != assignment:
            raise InputError(
                f"{out} holds the grades of {self.state['assignment']}. "
                f"Give {assignment} a folder of its own."
            )

    @classmethod
    def existing(cls, out: Path) -> "Store":
        """Open a folder that ``qrlib grade`` has written, whatever its assignment."""
        index = out / "results" / "index"
        if not (state := index.exists() and _load(index)):
            raise InputError(f"{out} is not a folder that `qrlib grade` has written.")
        return cls(out, state["assignment"])

    def begin(self, maxima: dict[str, float]) -> None:
        """Claim the folder for this assignment, and note the questions' points."""
        self.state["maxima"] = maxima
        _dump(self.index, self.state)

    def maxima(self) -> dict[str, float]:
        """Return the points of each question."""
        if "maxima" in self.state:
            return self.state["maxima"]
        # Format 1 has them only in the summary.
        rows = read_csv(self.out / "summary.csv", ("question", "max_points")).values()
        return {r["question"]: float(r["max_points"].replace(",", ".")) for r in rows}

    def summaries(self, replaceable: Collection[str] = ()) -> list[Record]:
        """Return every record without its cells; see `records`."""
        return [
            replace(record, result=replace(record.result, cells=[]))
            for record in self.records(replaceable)
        ]

    def save(self, record: Record) -> None:
        """Keep a record, in place of the student's last one."""
        _dump(self._path(record.student), asdict(record))

    def load(self, student: str) -> Record | None:
        """Return a student's record, if there is a sound one."""
        path = self._path(student)
        return _record(path) if path.exists() else None

    def __iter__(self) -> Iterator[Record]:
        """Yield every record, one at a time, as they hold figures."""
        return self.records()

    def records(self, replaceable: Collection[str] = ()) -> Iterator[Record]:
        """Yield every record. Only those of `replaceable` students may be damaged."""
        may_be_damaged = set(map(self._path, replaceable))
        for path in sorted(self.index.parent.glob("*.json")):
            if record := _record(path):
                yield record
            elif path not in may_be_damaged:
                raise InputError(
                    f"{path} is damaged, so the sheet would lack a student. Grade that "
                    "student's notebook again, or delete the file to drop their row."
                )

    def write_sheet(self, content: bytes) -> Path | None:
        """Write grades.csv. If someone edited the last one, return where it now is."""
        sheet, moved = self.out / "grades.csv", None
        if sheet.exists() and digest(sheet.read_bytes()) != self.state["sheet"]:
            names = (self.out / f"grades-edited-{number}.csv" for number in count(1))
            moved = sheet.rename(next(name for name in names if not name.exists()))
        write_whole(sheet, content)
        self.state["sheet"] = digest(content)
        _dump(self.index, self.state)
        return moved

    def _path(self, student: str) -> Path:
        return self.index.with_name(f"{file_stem(student)}.json")


def digest(content: bytes | str) -> str:
    """Return a fingerprint of some content."""
    content = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(content).hexdigest()


def file_stem(student: str) -> str:
    """Return a name for a student's files that is theirs alone on any file system.

    Examples
    --------
    >>> file_stem("ann"), file_stem("../Ann")[:-8]
    ('ann', '_Ann-')
    """
    stem = re.sub(r"\W+", "_", student)[:50]
    return (
        stem if stem == student.lower() == student else f"{stem}-{digest(student)[:8]}"
    )


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that an interruption leaves either the old one or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def _dump(path: Path, fields: dict[str, Any]) -> None:
    write_whole(path, json.dumps({"format": FORMAT, **fields}).encode())


def _load(path: Path) -> dict[str, Any] | None:
    try:
        fields = json.loads(path.read_bytes())
    except ValueError:
        return None  # Damaged, so it is computed again.
    if fields.pop("format") > FORMAT:
        raise InputError(f"{path} was written by a later qrlib. Upgrade to read it.")
    return fields


def _record(path: Path) -> Record | None:
    fields = _load(path)
    if fields is None:
        return None
    result = fields.pop("result")
    record = Record(**fields, result=Result(Status(result.pop("status")), **result))
    return record if "platform" in fields else _from_format_1(record)


def _from_format_1(record: Record) -> Record:
    """Add the platform and the name, and mend an id that Canvas's file name hid."""
    path = upload_of(record.file)
    for platform in ("moodle", "canvas") if record.lms_id else ():
        download = Download([path], is_certain=True)
        if owner := PLATFORMS[platform].owners(download).get(path):
            return replace(record, platform=platform, lms_id=owner.id, name=owner.name)
    return record

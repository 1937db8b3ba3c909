"""Find each student's notebook in a folder or a zip. Nothing is ever unpacked."""

import io
import os
import posixpath
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from qrlib.errors import InputError
from qrlib.grading.cells import printable
from qrlib.grading.platforms import PLATFORMS
from qrlib.grading.platforms.base import NOTEBOOK, Download, Owner

MAX_NOTEBOOK_BYTES = 50 * 2**20
MAX_ZIP_BYTES = 2 * 2**30  # Packed or unpacked.
MAX_ZIP_FILES = 20_000

_GIT = ".git"


@dataclass(frozen=True)
class File:
    """A submitted file. `order` is higher for a later upload, where that is known."""

    path: PurePosixPath
    open: Callable[[], IO[bytes]]
    order: int = 0

    @property
    def label(self) -> str:
        """The path, fit to be shown."""
        return printable(str(self.path))

    def read(self) -> bytes:
        """Return the content, or raise an error that says why there is none."""
        try:
            with self.open() as stream:
                content = stream.read(MAX_NOTEBOOK_BYTES + 1)
        except InputError:
            raise
        except Exception as error:  # Each of zip's compressors has errors of its own.
            raise InputError(f"The file cannot be read: {error}") from None
        if len(content) > MAX_NOTEBOOK_BYTES:
            raise InputError(f"The file is over {MAX_NOTEBOOK_BYTES // 2**20} MB.")
        return content


@dataclass
class Submission:
    """All that one student handed in. See `Record` for most of the fields.

    `is_named` says that the user, and not a file's name, has told whose it is.
    """

    student: str
    lms_id: str = ""
    late: bool = False
    files: list[File] = field(default_factory=list)
    platform: str = ""
    name: str = ""
    is_named: bool = False
    displaced: str | None = None

    def notebooks(self, faults: list[str]) -> Iterator[File]:
        """Yield the notebooks, also from a zip; note in `faults` a zip that fails."""
        for file in self.files:
            if file.path.suffix.lower() == ".zip":
                try:
                    archive = _open_zip(io.BytesIO(file.read()), "It")
                except InputError as error:
                    faults.append(f"{file.label}: {error}")
                    continue
                for inner in _zip_files(archive):
                    if NOTEBOOK.search(inner.path.name):
                        yield File(file.path / inner.path, inner.open, file.order)
            elif NOTEBOOK.search(file.path.name):
                yield file


@contextmanager
def open_submissions(
    source: Path, assignment: str, platform: str | None = None
) -> Iterator[list[Submission]]:
    """Give one submission for each student in a folder, a zip or a lone notebook.

    `platform` is a name in `PLATFORMS`, "none", or None to tell by the files' names.
    """
    repositories: set[PurePosixPath] = set()
    name = source.resolve().name if source.is_dir() else source.stem
    download = Download([], assignment, printable(name), repositories)
    group = partial(_group, download=download, platform=platform)
    if source.is_dir():
        yield group(list(_folder_files(source, repositories)))
    elif not source.is_file():
        raise InputError(f"There is no folder or zip {source}.")
    elif NOTEBOOK.search(source.name):
        yield group([File(PurePosixPath(source.name), lambda: source.open("rb"))])
    else:
        with source.open("rb") as stream:
            archive = _open_zip(stream, str(source))
            for parts in (PurePosixPath(name).parts for name in archive.namelist()):
                if _GIT in parts:
                    repositories.add(PurePosixPath(*parts[: parts.index(_GIT)]))
            yield group(_zip_files(archive))


def as_one(found: list[Submission], student: str) -> Submission:
    """Return all the files as those of one student, whom the user has named."""
    with_work = [s.student for s in found if any(_may_be_work(f.path) for f in s.files)]
    if len(with_work) > 1:
        raise InputError(
            f"--student names one student's work, but this has that of {with_work[0]} "
            f"and {with_work[1]}. Pass the one notebook."
        )
    files = [file for submission in found for file in submission.files]
    return Submission(_one_spelling(student.strip()), files=files, is_named=True)


def _open_zip(stream: IO[bytes], name: str) -> zipfile.ZipFile:
    too_large = InputError(
        f"{name} is over the limit for a zip: {MAX_ZIP_BYTES // 2**30} GB, packed or "
        f"unpacked, and {MAX_ZIP_FILES:,} files. Unpack it yourself if you trust it."
    )
    size = stream.seek(0, os.SEEK_END)
    # The closing record counts the files, and saves reading an index of millions.
    stream.seek(max(size - 2**17, 0))
    _, found, record = stream.read().rpartition(b"PK\5\6")
    n_files = int.from_bytes(record[6:8], "little") if found else 0
    if size > MAX_ZIP_BYTES or n_files > MAX_ZIP_FILES:
        raise too_large
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
        raise InputError(f"{name} is not a zip that can be read: {error}.") from None
    sizes = [member.file_size for member in archive.infolist()]
    if len(sizes) > MAX_ZIP_FILES or sum(sizes) > MAX_ZIP_BYTES:
        raise too_large
    return archive


def _zip_files(archive: zipfile.ZipFile) -> list[File]:
    files = []
    for member in archive.infolist():
        parts = re.split(r"[/\\]", member.filename)
        path = PurePosixPath(*(part for part in parts if part != ".."))
        if parts[-1] and path.name and not any(map(_is_clutter, path.parts)):
            files.append(File(path, partial(_open_member, archive, member)))
    return files


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    # Python unpacks the other methods without a bound on their size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("The file is packed by a method other than zip's usual one.")
    return archive.open(member)


def _folder_files(folder: Path, repositories: set[PurePosixPath]) -> Iterator[File]:
    for parent, folders, names in os.walk(folder, onerror=_unreadable_folder):
        if _GIT in folders or _GIT in names:
            repositories.add(PurePosixPath(Path(parent).relative_to(folder).as_posix()))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        folders[:] = [name for name in folders if not _is_clutter(name)]
        for name in filter(lambda name: not _is_clutter(name), names + links):
            path = Path(parent, name)
            relative = PurePosixPath(path.relative_to(folder).as_posix())
            yield File(relative, partial(_open_plain_file, path))


def _unreadable_folder(error: OSError) -> None:
    raise InputError(f"The folder {error.filename} cannot be read: {error.strerror}.")


def _open_plain_file(path: Path) -> IO[bytes]:
    if path.is_symlink() or not path.is_file():  # A link could lead to the master.
        raise InputError("It is a link or a device, not a file.")
    return path.open("rb")


def _is_clutter(name: str) -> bool:
    hidden = name.startswith(".") and not name.lower().endswith(".ipynb")
    made_by_system = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
    return hidden or name.startswith("._") or name in made_by_system


def _group(
    files: list[File], download: Download, platform: str | None
) -> list[Submission]:
    """Sort files by student."""
    if not files:
        raise InputError("There are no files among the submissions.")
    files.sort(key=lambda file: file.path)
    paths = [PurePosixPath(_one_spelling(str(file.path))) for file in files]
    by_path = dict(zip(paths, files, strict=True))
    download = replace(
        download,
        paths=paths,
        first_line=lambda path: _first_line(by_path[path]),
        is_certain=platform is not None,
    )
    # One download comes from one platform: that which accounts for the most files.
    found = {
        name: module.owners(download)
        for name, module in PLATFORMS.items()
        if platform in (None, name)
    }
    platform = max(found, key=lambda name: len(found[name]), default="")
    owners = found.get(platform, {})
    tidy = [_without_folder(path, download.assignment) for path in paths]
    plain_names = _plain_names(tidy, download.assignment)

    submissions: dict[str, Submission] = {}
    for file, path, plain_name in zip(files, paths, plain_names, strict=True):
        owner = owners.get(path, Owner(plain_name))
        if owner.student:
            submission = submissions.setdefault(
                owner.student, Submission(owner.student)
            )
            submission.files.append(File(file.path, file.open, owner.order))
            submission.late |= owner.late
            if path in owners:
                submission.platform = platform
                submission.lms_id, submission.name = owner.id, owner.name
    return list(submissions.values())


def _one_spelling(name: str) -> str:
    return unicodedata.normalize("NFC", printable(name))


def _first_line(file: File) -> str:
    with suppress(InputError):
        line = file.read()[:1000].decode("utf-8-sig", "replace").partition("\n")[0]
        return _one_spelling(line.strip())
    return ""


def _without_folder(path: PurePosixPath, assignment: str) -> PurePosixPath:
    """Drop nbgrader's folder for the assignment."""
    folders = (part for part in path.parts[:-1] if part != assignment)
    return PurePosixPath(*folders, path.name)


def _plain_names(paths: list[PurePosixPath], assignment: str) -> list[str]:
    """Name each file's student where no platform does; "" for a supporting file.

    That is the file's stem, or the name of a folder with one notebook. A folder
    with several may be a group of students, so each gets a row.
    """
    # A zip of a folder has that folder around everything.
    around = PurePosixPath(posixpath.commonpath([path.parent for path in paths]))
    if all(path.stem == assignment for path in paths if NOTEBOOK.search(path.name)):
        around = around.parent if any(p.parent == around for p in paths) else around
    paths = [path.relative_to(around) for path in paths]
    counts = Counter(path.parts[0] for path in paths if NOTEBOOK.search(path.name))
    names = []
    for path in paths:
        stem = re.sub(r"(?i)(?<=.)(\.ipynb)?\.[^./]*$", "", str(path))
        if len(path.parts) > 1 and counts[path.parts[0]] <= 1:
            names.append(path.parts[0])
        else:
            names.append(stem if len(path.parts) == 1 or _may_be_work(path) else "")
    return names


def _may_be_work(path: PurePosixPath) -> bool:
    return bool(NOTEBOOK.search(path.name)) or path.suffix.lower() == ".zip"

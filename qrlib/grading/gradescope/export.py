"""Write the zip that Gradescope builds an autograder from."""

import io
import json
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from importlib import import_module, metadata, resources
from pathlib import Path

_EXTRAS = ("sklearn", "grading")
_PROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "qrlib"
version = {version}
dependencies = {dependencies}

[tool.setuptools.package-data]
"*" = ["*"]
"""


def autograder_zip(master: Path, files: Sequence[Path], seconds: int) -> bytes:
    """Return the two scripts, the master with its files, and this very qrlib."""
    here = resources.files(__package__)
    scripts = {
        "setup.sh": (here / "setup.sh").read_text("utf-8"),
        "run_autograder": (here / "run_autograder.sh").read_text("utf-8"),
    }
    project = _PROJECT.format(
        version=json.dumps(metadata.version("qrlib")),
        dependencies=json.dumps(list(_pins()), indent=4),
    )
    members: dict[str, str | bytes] = {
        **scripts,
        "python-version": "{}.{}".format(*sys.version_info),
        "settings.json": json.dumps({"master": master.name, "seconds": seconds}),
        f"master/{master.name}": master.read_bytes(),
        **{f"files/{file.name}": file.read_bytes() for file in files},
        "library/pyproject.toml": project,
        **{f"library/{name}": path.read_bytes() for name, path in _library()},
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, so that the mode counts, even from Windows.
            entry.external_attr = (0o100755 if name in scripts else 0o100644) << 16
            archive.writestr(entry, member, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _pins() -> Iterator[str]:
    """Yield what qrlib and its grading need, in the versions that are installed."""
    for requirement in metadata.requires("qrlib") or []:
        wanted, _, marker = requirement.partition(";")
        if "extra" not in marker or any(f'"{name}"' in marker for name in _EXTRAS):
            name = re.split(r"[^\w.-]", wanted)[0]
            try:
                yield f"{name}=={metadata.version(name)}"
            except metadata.PackageNotFoundError:
                yield wanted


def _library() -> Iterator[tuple[str, Path]]:
    """Yield the files that the sandbox shows too: the package and the course's data."""
    for package in ("qrlib", "qrlib.data"):
        folder = Path(next(iter(import_module(package).__path__)))
        for path in sorted(folder.rglob("*")):
            inside = path.relative_to(folder)
            is_clutter = any(p.startswith((".", "__pycache__")) for p in inside.parts)
            if path.is_file() and not is_clutter:
                yield f"{package.replace('.', '/')}/{inside.as_posix()}", path

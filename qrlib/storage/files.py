"""The file of a stored fit: a zip of one JSON document and NumPy arrays."""

import io
import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qrlib.errors import InputError, listing
from qrlib.storage.values import Reader, Storable, Writer

FORMAT = 1
_DOCUMENT = "qrlib.json"


def save(result: Storable, path: str | os.PathLike[str]) -> None:
    """Write `result` to `path`, which keeps its old content unless all goes well."""
    writer, target = Writer(), Path(path).expanduser().resolve()
    document = json.dumps({"format": FORMAT, "content": writer.write(result)})
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(
            f"Cannot save to {str(path)!r}. Name a file in a folder that exists."
        )
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(_DOCUMENT, document)
                for number, array in enumerate(writer.arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], functions: Mapping[str, object]) -> Any:
    """Return what `save` wrote, with the user's `functions` put back in their place."""
    name = repr(str(path))
    with Path(path).expanduser().open("rb") as file:
        try:
            return _read(zipfile.ZipFile(file), name, functions)
        except InputError:
            raise
        except Exception as error:  # zipfile, zlib, json and NumPy each have their own
            raise InputError(
                f"{name} is damaged, or was not written by a fit's save(). A pickle or "
                "a table cannot be loaded as a fit."
            ) from error


def _read(archive: zipfile.ZipFile, name: str, functions: Mapping[str, Any]) -> Any:
    def array(number: int) -> np.ndarray:
        # Reading a member whole is what verifies its checksum.
        return np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)

    document = json.loads(archive.read(_DOCUMENT))
    if document["format"] > FORMAT:
        raise InputError(
            f"{name} was saved by a newer qrlib, in format {document['format']}; this "
            f"one reads formats up to {FORMAT}. Upgrade qrlib."
        )
    reader = Reader(array, functions)
    result = reader.read(document["content"])
    if lacking := list(dict.fromkeys(reader.lacking)):
        example = ", ".join(f"{each!r}: ..." for each in lacking)
        raise InputError(
            f"{name} needs your {listing(lacking)}, since a file holds no code. Call "
            f"load(path, functions={{{example}}})."
        )
    return result

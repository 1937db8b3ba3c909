"""Start a worker, inside bubblewrap or without it."""

import os
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import qrlib.data
from qrlib.errors import InputError
from qrlib.grading import remedies
from qrlib.grading.execution import MAX_PROCESSES, Limits

SCRATCH_MEGABYTES = 256
_SCRATCH = "/scratch"
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_PREFIX_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")
_EMPTY_FOLDER = ("--size", "4096", "--tmpfs")
_EMPTY_FILE = ("--ro-bind", os.devnull)
# Collecting garbage during the imports finds none. The worker turns it on after them.
_START = "import gc; gc.disable(); from qrlib.grading.worker.main import serve; serve()"

ENVIRONMENT = {
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "PYTHONHASHSEED": "0",
    "PIP_NO_INDEX": "1",  # A leftover `!pip install` ends at once.
    # Submissions run side by side, so each gets one core.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}
PIPES: dict[str, Any] = {
    # bubblewrap's first process keeps these streams, so none may be the terminal.
    "stdin": subprocess.PIPE,
    "stdout": subprocess.PIPE,
    "stderr": subprocess.DEVNULL,
    "start_new_session": True,  # Otherwise Ctrl-C would look like the student's crash.
}


@contextmanager
def launch_in(folder: Path) -> Iterator[subprocess.Popen]:
    """Start a worker in `folder`, with all the rights of the current user."""
    command = [sys.executable, "-P", "-c", _START]
    environment = os.environ | ENVIRONMENT
    with subprocess.Popen(command, cwd=folder, env=environment, **PIPES) as process:
        yield process


@contextmanager
def launch_unconfined(files: Sequence[Path]) -> Iterator[subprocess.Popen]:
    """Start a worker in a new folder with copies of `files`, but in no sandbox."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for file in files:
            shutil.copy(file, scratch)
        with launch_in(Path(scratch)) as process:
            yield process


class Sandbox:
    """A launcher whose processes see the system, Python and a scratch folder only.

    Parameters
    ----------
    limits : Limits
    private : sequence of Path
        Files and folders that must not be seen, even inside a visible folder.
    files : sequence of Path
        Files to show, read-only, in the scratch folder.

    Raises
    ------
    InputError
        If bubblewrap is missing or cannot make a sandbox on this machine.
    """

    def __init__(
        self, limits: Limits, private: Sequence[Path] = (), files: Sequence[Path] = ()
    ) -> None:
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            remedy = remedies.MISSING if sys.platform == "linux" else remedies.NOT_LINUX
            raise remedies.refusal("bubblewrap is not installed", remedy)
        self.limits = limits
        self.command = [
            bwrap,
            *("--unshare-all", "--unshare-user", "--disable-userns"),
            *("--uid", "65534", "--gid", "65534", "--cap-drop", "ALL"),
            *("--die-with-parent", "--new-session", "--hostname", "sandbox"),
            *_mounts(private, files),
            *("--chdir", _SCRATCH, sys.executable, "-P", "-c"),
        ]
        self.environment = ENVIRONMENT | {
            "HOME": _SCRATCH,
            "LANG": "C.UTF-8",
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "MPLCONFIGDIR": "/tmp/matplotlib",
            "PYTHONUSERBASE": site.getuserbase(),
        }
        trial = subprocess.run(
            [*self.command, "pass"], env=self.environment, capture_output=True
        )
        if trial.returncode:
            said = trial.stderr.decode(errors="replace").strip()
            reason = f"bubblewrap could not make one ({said})"
            raise remedies.refusal(reason, remedies.remedy_for(said))

    @contextmanager
    def __call__(self) -> Iterator[subprocess.Popen]:
        """Start a worker in a sandbox of its own."""
        command = [*self.command, start_code(self.limits)]
        with subprocess.Popen(command, env=self.environment, **PIPES) as process:
            yield process


def start_code(limits: Limits) -> str:
    """Return the Python that sets a process's ceilings and makes it a worker."""
    # The watcher in `execution` enforces the limits and names the cause. These looser
    # ones hold between its looks.
    ceilings = {
        "DATA": 2 * limits.megabytes * 2**20,
        "NPROC": 8 * MAX_PROCESSES,  # Threads count too.
        "CORE": 0,
    }
    settings = "".join(
        f"r.setrlimit(r.RLIMIT_{name}, ({value}, {value})); "
        for name, value in ceilings.items()
    )
    return f"import resource as r; {settings}{_START}"


def _mounts(private: Sequence[Path], files: Sequence[Path]) -> list[str]:
    """Return the options that build the sandbox's file system from an empty one."""
    options = ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    for folder in (_SCRATCH, "/tmp", "/dev/shm"):
        options += ["--size", str(SCRATCH_MEGABYTES * 2**20), "--tmpfs", folder]
    visible = _visible_paths()
    layers = {path: ["--ro-bind", str(path), str(path)] for path in visible}
    for secret, path in product(map(Path.resolve, private), visible):
        if secret == path.resolve():
            raise InputError(
                f"Submissions can read {path}. Keep private files elsewhere."
            )
        if secret.exists() and secret.is_relative_to(path.resolve()):
            inside = path / secret.relative_to(path.resolve())
            empty = _EMPTY_FOLDER if secret.is_dir() else _EMPTY_FILE
            layers[inside] = [*empty, str(inside)]
    for path in sorted(layers):  # Outer first, so that inner layers cover outer ones.
        options += layers[path]
    link = Path(sys.executable)
    while link.is_symlink():  # Python may be reached through a folder that is hidden.
        link = Path(os.path.normpath(link.parent / link.readlink()))
        if not any(link.is_relative_to(path) for path in visible):
            options += ["--symlink", str(link.resolve()), str(link)]
    for file in files:
        options += ["--ro-bind", str(file.resolve()), f"{_SCRATCH}/{file.name}"]
    for file in font_lists():
        options += ["--ro-bind", str(file), f"/tmp/matplotlib/{file.name}"]
    return [*options, "--remount-ro", "/dev", "--remount-ro", "/"]


def _visible_paths() -> list[Path]:
    """Return the system's programs, this Python with its packages, and qrlib.

    A prefix may be the home folder or the course itself, and an editable qrlib
    sits beside the masters, so only the parts that Python needs are named.
    """
    prefixes = {
        Path(sys.prefix),
        Path(sys.base_prefix),
        Path(sys.base_prefix).resolve(),
    }
    paths = {
        *map(Path, _SYSTEM),
        *(prefix / part for prefix, part in product(prefixes, _PREFIX_PARTS)),
        *map(Path, [*qrlib.__path__, *qrlib.data.__path__]),
    }
    if site.ENABLE_USER_SITE:
        paths.add(Path(site.getusersitepackages()))
    return [path for path in paths if path.exists()]


def font_lists() -> list[Path]:
    """Return Matplotlib's list of fonts, which each sandbox would otherwise rebuild."""
    import matplotlib.font_manager

    return list(Path(matplotlib.get_cachedir()).glob("fontlist-*.json"))

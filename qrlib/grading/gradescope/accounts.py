"""Keep processes apart inside a container, where bubblewrap cannot be relied on.

This follows Gradescope's advice: each process gets a user of its own, who can read no
private file, trace no other process and open no socket. It needs root.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil

from qrlib.grading.execution import Limits
from qrlib.grading.sandbox import ENVIRONMENT, PIPES, font_lists, start_code

_FIRST_USER = 50_000  # Far above a system's own, and within a container's 65,536.
# 0x7FFF0000 is libseccomp's "allow", and 0x5000D its "fail with EACCES".
_NO_NETWORK = """
import ctypes
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
for name in (b"socket", b"io_uring_setup"):
    call = seccomp.seccomp_syscall_resolve_name(name)
    assert seccomp.seccomp_rule_add_array(rules, 0x5000D, call, 0, None) == 0
assert seccomp.seccomp_load(rules) == 0
"""


class Accounts:
    """A launcher that runs each process as a new user, with copies of `files`."""

    def __init__(self, limits: Limits, files: Sequence[Path]) -> None:
        self.command = [sys.executable, "-P", "-c", _NO_NETWORK + start_code(limits)]
        self.files = files
        self.users = (user for user in count(_FIRST_USER) if not _processes_of(user))

    @contextmanager
    def __call__(self) -> Iterator[subprocess.Popen]:
        """Start a worker in a home folder that only it can open."""
        user = next(self.users)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            home = Path(name)
            copies = {"work": self.files, "tmp": [], "matplotlib": font_lists()}
            for folder, files in copies.items():
                (home / folder).mkdir()
                for file in files:
                    shutil.copy(file, home / folder)
            for path in [home, *home.rglob("*")]:
                os.chown(path, user, user)
            environment = ENVIRONMENT | {
                "HOME": str(home / "work"),
                "LANG": "C.UTF-8",
                "MPLCONFIGDIR": str(home / "matplotlib"),
                "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
                "TMPDIR": str(home / "tmp"),
                "USER": "student",
            }
            with _Process(
                self.command,
                cwd=home / "work",
                env=environment,
                user=user,
                group=user,
                extra_groups=[],
                umask=0o077,
                **PIPES,
            ) as process:
                process.user = user
                yield process


class _Process(subprocess.Popen):
    user: int

    def kill(self) -> None:
        """End all that the user runs, since a process can leave its parent."""
        while processes := _processes_of(self.user):
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()


def _processes_of(user: int) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["uids", "status"])
        if process.info["uids"]
        and process.info["uids"].real == user
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]

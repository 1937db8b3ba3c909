"""An IPython shell without a kernel's sockets and threads, and what it shows."""

import gc
import io
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from qrlib.grading.results import UNANSWERED

MAX_TEXT = 10_000  # Characters kept of what one cell prints.
MAX_IMAGES = 1_000_000  # Characters kept of one cell's figures, in base 64.


class _Output(io.TextIOBase):
    """What the current cell has shown, up to the limits."""

    encoding = "utf-8"
    text = ""
    images: tuple[str, ...] = ()

    def write(self, text: str) -> int:
        if len(self.text) <= MAX_TEXT:
            self.text += text[: MAX_TEXT + 1]
            if len(self.text) > MAX_TEXT:
                self.text = self.text[:MAX_TEXT] + "\n[The rest is cut off.]"
        return len(text)

    def begin(self) -> None:
        self.text, self.images = "", ()
        sys.stdout = sys.stderr = self

    def show(self, bundle: dict[str, Any]) -> None:
        image = bundle.get("image/png")
        if not isinstance(image, str):
            self.write(bundle.get("text/plain", "") + "\n")
        elif len(image) + sum(map(len, self.images)) <= MAX_IMAGES:
            self.images += (image,)
        else:
            self.write("[A figure is left out, as it is too large.]\n")


output = _Output()


class _Publisher(DisplayPublisher):
    def publish(self, data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        output.show(data)


class _Hook(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict, md_dict: Any = None) -> None:
        output.show(format_dict)


class _Shell(InteractiveShell):
    def enable_gui(self, gui: str | None = None) -> None:
        pass  # `%matplotlib inline` calls this.

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        pass  # Errors travel in the reply.

    showsyntaxerror = showtraceback


def start_shell(imports: Iterable[str] = ()) -> InteractiveShell:
    """Return the process's one shell, with the modules of `imports` loaded."""
    config = Config({"HistoryManager": {"enabled": False}})
    shell = _Shell.instance(
        config=config, display_pub_class=_Publisher, displayhook_class=_Hook
    )
    run_imports(imports, {})
    gc.freeze()
    gc.enable()
    return shell


def run_imports(imports: Iterable[str], namespace: dict[str, Any]) -> None:
    """Run import statements. One that fails will fail again in its own cell."""
    for statement in imports:
        with suppress(Exception):
            exec(statement, namespace)


def describe(error: BaseException) -> str:
    """Say what went wrong and in which of the student's functions, with no source."""
    if isinstance(error, NotImplementedError) and not error.args:
        return UNANSWERED
    if isinstance(error, AssertionError):
        return str(error).strip()[:MAX_TEXT] or "An assertion failed."
    message = f"{type(error).__name__}: {error}"[:MAX_TEXT]
    own = [
        f" (in {frame.f_code.co_name}, line {line} of its cell)"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename.startswith("<ipython-input")
        and frame.f_code.co_name != "<module>"
    ]
    return message + (own[-1] if own else "")

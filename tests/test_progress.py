import io
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from qrlib.inference.resampling import Resampler, resample


@pytest.mark.parametrize(
    ("terminal", "allow_stdin", "shown"),
    [
        (True, None, True),
        (False, None, False),
        (False, True, True),
        (True, False, False),
    ],
)
def test_the_bar_shows_only_to_a_person(monkeypatch, terminal, allow_stdin, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    kernel = SimpleNamespace(
        get_parent=lambda: {"content": {"allow_stdin": allow_stdin}}
    )
    shell = None if allow_stdin is None else SimpleNamespace(kernel=kernel)
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell)
    )
    monkeypatch.setattr("qrlib.progress._SECONDS_BEFORE_BAR", 0)
    resample(np.copy, Resampler(10), n_boot=5)
    assert ("Resampling" in screen.getvalue()) == shown

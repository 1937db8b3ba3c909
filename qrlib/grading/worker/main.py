"""Where both of the processes that grade a notebook begin."""

from qrlib.grading.worker import answers, checker
from qrlib.grading.worker.channel import Channel
from qrlib.grading.worker.shell import start_shell


def serve() -> None:
    """Take the role that the first message names, and answer the rest."""
    channel = Channel()
    start = channel.receive()
    role = checker if start["role"] == "checker" else answers
    role.serve(channel, start_shell(start["imports"]), start["imports"])

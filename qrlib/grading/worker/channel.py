"""Lines of JSON between a process and the command that started it."""

import json
import os
from typing import Any

MAX_MESSAGE = 64 * 2**20  # Bytes.
# The checker puts this before a line that the command is to pass on to the student.
RELAY = b">"


def as_line(message: dict[str, Any]) -> bytes:
    """Return a message as it travels."""
    return json.dumps(message).encode() + b"\n"


class Channel:
    """The standard input and output that the process began with, kept from cells."""

    def __init__(self) -> None:
        self.requests = open(os.dup(0), "rb")  # noqa: SIM115
        self.replies = open(os.dup(1), "wb")  # noqa: SIM115
        self.nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(self.nothing, descriptor)

    def keep_from_children(self) -> None:
        """Stop forked workers from holding the pipe open after a crash."""
        if hasattr(os, "register_at_fork"):
            replies = self.replies.fileno()
            os.register_at_fork(after_in_child=lambda: os.dup2(self.nothing, replies))

    def send(self, message: dict[str, Any], prefix: bytes = b"") -> None:
        """Write one message."""
        line = as_line(message)
        if len(line) >= MAX_MESSAGE:
            raise ValueError(
                f"A value of over {MAX_MESSAGE // 2**20} MB cannot pass between an "
                "answer and its check."
            )
        self.replies.write(prefix + line)
        self.replies.flush()

    def receive(self) -> Any:
        """Return the next message. When the command has gone, end the process."""
        if line := self.requests.readline():
            return json.loads(line)
        os._exit(1)

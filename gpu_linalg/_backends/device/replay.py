"""Commands that are kept as they are queued, so that they can be queued again with no planning."""

from collections.abc import Callable
from typing import Any

Command = tuple[Callable[..., object], tuple[Any, ...]]


class Recorder:
    """Every command of one worker's routines passes through here."""

    def __init__(self) -> None:
        self._recording: list[Command] | None = None

    def run(self, function: Callable[..., object], *arguments: Any) -> None:
        function(*arguments)
        if self._recording is not None:
            self._recording.append((function, arguments))

    def recorded(self, action: Callable[..., object], *arguments: Any) -> list[Command]:
        """The commands that `action` queues. They hold addresses, and no memory."""
        commands: list[Command] = []
        self._recording = commands
        try:
            action(*arguments)
        finally:
            self._recording = None
        return commands

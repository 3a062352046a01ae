"""Collects the stdout and stderr that the model sees, and truncates them to size limits."""

from sandbin._units import KIB
from sandbin.shell.result import ShellResult
from sandbin.shell.streams import Pieces

OUTPUT_BYTES = 64 * KIB
_SPARE_BYTES = 4 * KIB  # room for short outputs after one that was truncated
_ERROR_CHARACTERS = 8 * KIB
_DROPPED = b"[later output was dropped; to see it, run those commands one at a time]\n"


def _cut(data: bytes, room: int) -> bytes:
    if kept := data[: data.rfind(b"\n", 0, room) + 1]:
        count = kept.count(b"\n")
        hint = f"[output cut after line {count}; for the rest, add: | tail -n +{count + 1}]\n"
        return kept + hint.encode()
    while room > 0 and data[room] & 0xC0 == 0x80:  # do not split a UTF-8 character
        room -= 1
    hint = f"\n[output cut after byte {room}; for the rest, add: | tail -c +{room + 1}]\n"
    return data[:room] + hint.encode()


class OutputBuffer:
    __slots__ = ("_errors", "_output", "_room", "_was_cut")

    def __init__(self) -> None:
        self._output: list[bytes] = []
        self._errors = ""
        self._room = OUTPUT_BYTES
        self._was_cut = False

    def show(self, pieces: Pieces) -> None:
        """Add one pipeline's output. Stops reading `pieces` once the size limit is passed."""
        taken, size = [], 0
        try:
            for piece in pieces:
                taken.append(piece)
                if (size := size + len(piece)) > self._room:
                    break
        finally:
            if size <= self._room:
                self._output += taken
                self._room -= size
            elif not self._was_cut:
                self._output.append(_cut(b"".join(taken), self._room))
                self._room, self._was_cut = _SPARE_BYTES, True
            elif self._output[-1] is not _DROPPED:
                self._output.append(_DROPPED)
                self._room = 0

    def notify(self, text: str) -> None:
        self.show([text.encode(errors="backslashreplace")])

    def report_error(self, text: str) -> None:
        room = _ERROR_CHARACTERS - len(self._errors)
        if room >= 0:
            more = "\n[more errors were dropped; to see them, name fewer files]\n"
            self._errors += text if len(text) <= room else text[:room] + more

    def result(self, status: int, last_word: str = "") -> ShellResult:
        errors = self._errors + last_word
        stderr = errors and errors.encode(errors="backslashreplace").decode()
        return ShellResult(
            not status, status, b"".join(self._output).decode("utf-8", "replace"), stderr
        )

"""cat, tac, head, tail, wc and sha256sum."""

import codecs
import hashlib
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator

from sandbin.shell import streams
from sandbin.shell.call import Call, Input, Options, count
from sandbin.shell.disk import is_a_folder, too_large
from sandbin.shell.errors import MAX_HELD_BYTES, ShellError, to_bytes
from sandbin.shell.streams import Pieces

_STRIDE = 1 << 16  # bytes between deadline checks
_END_OPTIONS = {"lines": "n", "bytes": "c", "quiet": "q", "verbose": "v"}
_COUNTS = {"lines": "l", "words": "w", "chars": "m", "bytes": "c"}
_SPACES = re.compile("[ \t-\r\xa0\u1680\u2000-\u200a\u202f\u205f\u2060\u3000]+")
# Characters that wc counts as neither part of a word nor a space.
_UNSEEN = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\u2028\u2029]")


def cat(call: Call) -> Pieces:
    if len(call.args) == 1 and call.args[0][:1] != "-":  # by far the most common
        return call.open(call.args[0]).pieces
    options, names = call.options("nuAvETet", {"number": "n", "show-all": "A"})
    pieces = (piece for source in call.inputs(names) for piece in source.pieces)
    shown = _spelt_out(call, pieces, options) if options.keys() & "AvETet" else pieces
    if "n" not in options:
        return shown
    return (b"%6d\t%s" % line for line in enumerate(streams.lines(shown, call.deadline), 1))


def _caret_notation(byte: int) -> bytes:
    low = byte & 127
    return b"M-" * (byte > 127) + (bytes([low]) if 32 <= low < 127 else b"^%c" % (low ^ 64))


def _spelt_out(call: Call, pieces: Pieces, options: Options) -> Iterator[bytes]:
    """Make control characters, tabs or the ends of lines visible."""
    shows_controls = options.keys() & "Avet"
    table = [_caret_notation(byte) if shows_controls else bytes([byte]) for byte in range(256)]
    table[ord("\t")] = b"^I" if options.keys() & "ATt" else b"\t"
    table[ord("\n")] = b"$\n" if options.keys() & "AEe" else b"\n"
    for piece in pieces:
        for start in range(0, len(piece), _STRIDE):
            call.deadline.check()
            yield b"".join(map(table.__getitem__, piece[start : start + _STRIDE]))


def tac(call: Call) -> Iterator[bytes]:
    for source in call.inputs(call.options("")[1]):
        lines = streams.lines(source.pieces, call.deadline)
        yield from reversed(streams.gather(lines, call.deadline))


def sha256sum(call: Call) -> Iterator[bytes]:
    for source in call.inputs(call.options("")[1]):
        digest = hashlib.sha256()
        for piece in _timed(call, source.pieces):
            digest.update(piece)
        yield to_bytes(f"{digest.hexdigest()}  {source.name}\n")


def _ends(call: Call, take: Callable[[Pieces, str, int, bool], Pieces]) -> Iterator[bytes]:
    for place, arg in enumerate(call.args):
        if re.fullmatch("-[0-9]+", arg) and call.args[place - 1 : place] not in (["-n"], ["-c"]):
            call.args[place] = f"-n{arg[1:]}"
    if call.name == "tail" and call.args and re.fullmatch(r"\+[0-9]+", call.args[0]):
        call.args[0] = f"-n{call.args[0]}"
    options, names = call.options("n:c:qv", _END_OPTIONS)
    in_bytes = [letter for letter in options if letter in "nc"][-1:] == ["c"]
    amount = options.last("c" if in_bytes else "n", "10")
    sign = amount[0] if amount[:1] in ("+", "-") else ""
    number = count(amount[len(sign) :], "-c" if in_bytes else "-n")
    has_titles, gap = "v" in options or (len(names) > 1 and "q" not in options), ""
    for source in call.inputs(names):
        if has_titles:
            yield to_bytes(
                f"{gap}==> {'standard input' if source.name == '-' else source.name} <==\n"
            )
            gap = "\n"
        parts = source.pieces if in_bytes else streams.lines(source.pieces, call.deadline)
        yield from take(_timed(call, parts), sign, number, in_bytes)


def _timed(call: Call, parts: Pieces) -> Iterator[bytes]:
    for part in parts:
        call.deadline.check()
        yield part


def _holding_back(parts: Pieces, number: int, in_bytes: bool, last: deque[bytes]) -> Pieces:
    """Yield all but the last `number` lines or bytes, and leave those in `last`."""
    size = 0
    for part in parts:
        last.append(part)
        size += len(part)
        while (size if in_bytes else len(last)) > number:
            first = last.popleft()
            if in_bytes and size - len(first) < number:
                last.appendleft(first[size - number :])
                first = first[: size - number]
            size -= len(first)
            yield first
        if size + 48 * len(last) > MAX_HELD_BYTES:
            raise too_large("the text")


def _first(parts: Pieces, sign: str, number: int, in_bytes: bool) -> Iterator[bytes]:
    if sign == "-":
        yield from _holding_back(parts, number, in_bytes, deque())
    elif not in_bytes:
        yield from itertools.islice(parts, min(number, 1 << 62))
    else:
        for part in parts:
            yield part[:number]
            if (number := number - len(part)) <= 0:
                return


def _last(parts: Pieces, sign: str, number: int, in_bytes: bool) -> Iterator[bytes]:
    if sign != "+":
        last: deque[bytes] = deque()
        deque(_holding_back(parts, number, in_bytes, last), maxlen=0)
        yield from last
    elif not in_bytes:
        yield from itertools.islice(parts, min(max(0, number - 1), 1 << 62), None)
    else:
        for part in parts:
            yield part[max(0, number - 1) :]
            number -= len(part)


def head(call: Call) -> Pieces:
    return _ends(call, _first)


def tail(call: Call) -> Pieces:
    return _ends(call, _last)


def _measure(call: Call, source: Input, wanted: list[str]) -> list[int]:
    if wanted == ["c"] and source.size is not None:
        return [source.size]
    counts, in_word = dict.fromkeys("lwmc", 0), False
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    for piece in _timed(call, source.pieces):
        counts["l"] += piece.count(b"\n")
        counts["c"] += len(piece)
        text = decoder.decode(piece) if "w" in wanted or "m" in wanted else ""
        counts["m"] += len(text)
        if "w" in wanted and (seen := _UNSEEN.sub("", text)):
            words = _SPACES.split(seen)
            counts["w"] += len(words) - words.count("") - (in_word and bool(words[0]))
            in_word = bool(words[-1])
    return [counts[letter] for letter in wanted]


def wc(call: Call) -> Iterator[bytes]:
    options, names = call.options("lwmc", _COUNTS)
    wanted = [letter for letter in "lwmc" if letter in options] or list("lwc")
    rows, sizes = [], []
    for name in names or "-":
        try:
            source = call.open(name)
        except ShellError as refusal:
            call.report_error(refusal)
            if refusal.problem != is_a_folder(name).problem:
                continue
            source = Input(name, (), None)  # GNU wc prints a row for a folder too
        sizes.append(source.size)
        rows.append((_measure(call, source, wanted), [name] if names else []))
    if len(names) > 1:
        totals = [sum(counts[place] for counts, _ in rows) for place in range(len(wanted))]
        rows.append((totals, ["total"]))
    width = max(len(str(sum(filter(None, sizes)))), 7 * (None in sizes))
    width = 1 if len(names) < 2 and len(wanted) == 1 else width
    for counts, label in rows:
        yield to_bytes(" ".join([*(f"{number:{width}}" for number in counts), *label]) + "\n")

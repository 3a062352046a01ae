"""The find command."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from sandbin.shell.call import Call, Definition, count
from sandbin.shell.commands.find_exec import Exec
from sandbin.shell.commands.listing import mode_letters
from sandbin.shell.commands.stat import fill_format
from sandbin.shell.disk import Found
from sandbin.shell.errors import ShellError, short, to_bytes, to_text
from sandbin.shell.escapes import PRINTF, unescape
from sandbin.shell.patterns.matching import glob
from sandbin.shell.streams import Pieces, gather, hold, whole
from sandbin.workspace.versions.entries import FOLDER, is_folder

_MAX_WORDS = 200
_KINDS = {"f": "file", "d": "folder", "l": "link"}
_SIZE_UNITS = {"c": 1, "": 512, "b": 512, "k": 1 << 10, "M": 1 << 20, "G": 1 << 30}


@dataclass(slots=True)
class _Visit:
    typed: str
    found: Found
    printed: bytearray = field(default_factory=bytearray)
    pruned: bool = False


_Test = Callable[[_Visit], bool]


def _comparison(flag: str, written: str, units: str = "") -> tuple[Callable[[int], bool], str]:
    if not (found := re.fullmatch(f"([-+]?)([0-9]{{1,15}})({units})", written)):
        raise ShellError(f"{flag} is {short(written)}, which is no count", None, 1)
    sign, bound = {"+": 1, "-": -1, "": 0}[found[1]], int(found[2])
    return lambda number: (number > bound) - (number < bound) == sign, found[3]


def _printer(shape: str) -> _Test:
    def print_fields(visit: _Visit) -> bool:
        entry = visit.found.entry
        folder, slash, name = visit.typed.rstrip("/").rpartition("/")
        fields = {
            "p": visit.typed,
            "f": name or "/",
            "h": folder if slash else ".",
            "s": entry.size,
            "y": next(letter for letter, kind in _KINDS.items() if kind == entry.kind),
            "m": f"{entry.mode:o}",
            "M": mode_letters(entry),
            "T@": "{}.{:09}0".format(*divmod(entry.modified_ns, 10**9)),
        }
        hold(visit.printed, fill_format(shape, fields))
        return True

    print_fields(_Visit(".", Found(b"", FOLDER)))  # refuses a bad format before any action runs
    return print_fields


class _Expression:
    """A parsed find expression. `test` evaluates it for one entry."""

    def __init__(self, call: Call, words: list[str], commands: Mapping[str, Definition]) -> None:
        self._call = call
        self._commands = commands
        self.execs: list[Exec] = []
        self._words = deque(words)
        self.least_depth, self.most_depth = 0, 1000
        self.has_action = self.deletes = False
        if len(words) > _MAX_WORDS:
            raise ShellError(f"it takes {_MAX_WORDS} words", "put quotes around each glob", 1)
        self.test = self._either(0) if words else bool
        if self._words:
            raise ShellError("a ) was never opened", None, 1)
        if self.execs and self.deletes:  # -delete is one commit, which may be planned twice
            raise ShellError("-exec does not go with -delete", "use -exec rm {} + for -delete", 1)

    def _takes(self, *words: str) -> bool:
        return bool(self._words and self._words[0] in words and self._words.popleft())

    def _next(self, after: str) -> str:
        if not self._words:
            raise ShellError(f"something is missing after {after}", None, 1)
        return self._words.popleft()

    def _either(self, depth: int) -> _Test:
        options = [self._all(depth)]
        while self._takes("-o", "-or"):
            options.append(self._all(depth))
        return lambda visit: any(option(visit) for option in options)

    def _all(self, depth: int) -> _Test:
        tests = [self._one(depth)]
        while self._words and self._words[0] not in ("-o", "-or", ")"):
            self._takes("-a", "-and")
            tests.append(self._one(depth))
        return lambda visit: all(test(visit) for test in tests)

    def _one(self, depth: int) -> _Test:
        if depth > 20:
            raise ShellError("the expression is too deep", None, 1)
        if (word := self._next("an operator")) in ("!", "-not"):
            negated = self._one(depth + 1)
            return lambda visit: not negated(visit)
        if word == "(":
            inner = self._either(depth + 1)
            if not self._takes(")"):
                raise ShellError("a ( is never closed", "end the group with \\)", 1)
            return inner
        if word in ("-print", "-print0", "-prune", "-delete"):
            self.has_action |= word != "-prune"
            self.deletes |= word == "-delete"
            return lambda visit: self._act(word, visit)
        if word == "-empty":
            return self._is_empty
        if word == "-executable":
            return lambda visit: bool(visit.found.entry.mode & 0o100)
        if word == "-printf":
            self.has_action = True
            return _printer(to_text(unescape(self._next(word), PRINTF)))
        if word == "-exec":
            self.has_action = True
            self.execs.append(action := Exec(self._call, self._words, self._commands))
            return lambda visit: action.visit(visit.typed, visit.printed)
        if word in ("-execdir", "-ok", "-okdir"):
            raise ShellError(f"there is no {word}", "use -exec", 1)
        if not word.startswith("-"):
            raise ShellError(
                f"{short(word)} is no test", "put paths first, and quotes around globs", 1
            )
        return self._with_value(word)

    def _with_value(self, flag: str) -> _Test:
        if flag in ("-name", "-iname", "-path", "-ipath"):
            wanted = glob(self._next(flag), self._call.deadline, any_case=flag[1] == "i")
            if flag.endswith("path"):
                return lambda visit: wanted.is_in(visit.typed)
            return lambda visit: wanted.is_in(visit.typed.rstrip("/").rpartition("/")[2] or "/")
        if flag == "-type":
            if None in (kinds := {_KINDS.get(letter) for letter in self._next(flag).split(",")}):
                raise ShellError("there is no such type", "type -type f or -type d", 1)
            return lambda visit: visit.found.entry.kind in kinds
        if flag in ("-maxdepth", "-mindepth"):
            depth = count(self._next(flag), flag)
            setattr(self, "most_depth" if flag == "-maxdepth" else "least_depth", depth)
            return bool
        if flag == "-size":
            fits, unit = _comparison(flag, self._next(flag), "[cbkMG]?")
            return lambda visit: fits(-(-visit.found.entry.size // _SIZE_UNITS[unit]))
        if flag in ("-mmin", "-mtime"):
            fits, now = _comparison(flag, self._next(flag))[0], time.time_ns()
            unit_ns = (60 if flag == "-mmin" else 86_400) * 10**9
            return lambda visit: fits((now - visit.found.entry.modified_ns) // unit_ns)
        if flag == "-newer":
            since = self._call.disk.need(self._next(flag)).entry.modified_ns
            return lambda visit: visit.found.entry.modified_ns > since
        raise ShellError(f"there is no test {short(flag)}", None, 1)

    def _is_empty(self, visit: _Visit) -> bool:
        path, entry = visit.found
        if is_folder(entry):
            return not self._call.disk.children(path)
        return entry.kind == "file" and not entry.size

    def _act(self, action: str, visit: _Visit) -> bool:
        if action == "-prune":
            visit.pruned = True
        elif action != "-delete":
            hold(visit.printed, to_bytes(visit.typed) + (b"\n" if action == "-print" else b"\0"))
        elif visit.typed != "." and visit.found.path:
            disk = self._call.disk
            if is_folder(visit.found.entry) and disk.children(visit.found.path):
                problem = f"{short(visit.typed)}: Directory not empty"
                self._call.report_error(ShellError(problem, f"type rm -r {short(visit.typed)}", 1))
                return False
            disk.put(visit.found.path, None)
        return True


def _walk(call: Call, start: str, expression: _Expression) -> Iterator[bytes]:
    top = call.disk.need(start, follow=False)
    found, skip = {top.path: top.entry}, len(top.path and top.path + b"/")
    if is_folder(top.entry) and expression.most_depth:
        found |= (call.disk.children if expression.most_depth == 1 else call.disk.below)(top.path)
    prefix, deepest = start if start.endswith("/") else f"{start}/", expression.most_depth
    for path in reversed(found) if expression.deletes else found:
        depth = 0 if path == top.path else path.count(b"/", skip) + 1
        visit = _Visit(prefix + to_text(path[skip:]) if depth else start, Found(path, found[path]))
        call.deadline.check()
        if expression.execs and depth <= deepest and not call.disk.draft().entry(path):
            continue  # an earlier command removed it
        if depth <= deepest:
            if depth >= expression.least_depth and expression.test(visit):
                yield from () if expression.has_action else [to_bytes(f"{visit.typed}\n")]
            if visit.printed:
                yield bytes(visit.printed)
            deepest = depth if visit.pruned and not expression.deletes else expression.most_depth


def _walk_all(call: Call, starts: list[str], expression: _Expression) -> Iterator[bytes]:
    for start in starts:
        try:
            yield from _walk(call, start, expression)
        except ShellError as refusal:
            call.report_error(refusal, 1)
    for action in expression.execs:
        action.flush(output := bytearray())
        yield bytes(output)


def find(call: Call, commands: Mapping[str, Definition]) -> Pieces:
    args = call.args
    first = next(
        (n for n, arg in enumerate(args) if arg[:1] == "-" or arg in ("!", "(")), len(args)
    )
    starts, expression = args[:first] or ["."], _Expression(call, args[first:], commands)
    if expression.execs:  # they may write, so they run whether or not the output is read
        return [whole(_walk_all(call, starts, expression), call.deadline)]
    if not expression.deletes:
        return _walk_all(call, starts, expression)
    printed: list[bytes] = []

    def plan(_: str) -> None:
        printed[:] = gather(_walk_all(call, starts, expression), call.deadline)

    call.change_each([""], plan)
    return printed

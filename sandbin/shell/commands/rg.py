"""The rg command. It prints what ripgrep prints into a pipe, in sorted order."""

import re
from collections.abc import Iterator

from sandbin.shell.call import Call, Options
from sandbin.shell.commands.grep import read_pattern
from sandbin.shell.commands.grep_files import Files
from sandbin.shell.commands.grep_lines import Scanner
from sandbin.shell.commands.rg_files import RipgrepFilter, type_list
from sandbin.shell.errors import ShellError, short, to_bytes, to_text
from sandbin.shell.streams import Pieces
from sandbin.workspace.versions.entries import is_folder

_LETTERS = "nNisSlcvwxoqaFPHIu0.rEe:g:t:T:d:A:B:C:m:"
_LONG = {
    "line-number": "n",
    "no-line-number": "N",
    "ignore-case": "i",
    "case-sensitive": "s",
    "smart-case": "S",
    "files-with-matches": "l",
    "files-without-match": "L",
    "count": "c",
    "invert-match": "v",
    "word-regexp": "w",
    "line-regexp": "x",
    "only-matching": "o",
    "quiet": "q",
    "text": "a",
    "fixed-strings": "F",
    "pcre2": "P",
    "with-filename": "H",
    "no-filename": "I",
    "null": "0",
    "regexp": "e",
    "after-context": "A",
    "before-context": "B",
    "context": "C",
    "max-count": "m",
    "files": "files",
    "hidden": ".",
    "unrestricted": "u",
    "no-ignore": "no-ignore",
    "no-ignore-vcs": "no-ignore",
    "glob": "g",
    "iglob": "iglob:",
    "type": "t",
    "type-not": "T",
    "type-list": "type-list",
    "max-depth": "d",
    "no-heading": "no-heading",
    "no-messages": "no-messages",
    "color": "color:",
    "sort": "sort:",
}
_AS_IN_GREP = "nlLcvwxoqaFABCm"


def _check(options: Options) -> None:
    if options.keys() & "rE":
        raise ShellError(
            "there is no -r or -E",
            "leave it out, since rg always searches folders and reads extended patterns",
        )
    if options.last("sort", "path") != "path":
        raise ShellError("it sorts only by path", "leave --sort out")
    if "0" in options and not options.keys() & {"l", "L", "files"}:
        raise ShellError("-0 is only for lists of files", "add -l or --files")
    if options.keys() >= set("co"):
        raise ShellError("-c counts only lines", "count matches with rg -o PATTERN | wc -l")


def _grep_options(options: Options, texts: list[str]) -> Options:
    """Translate to grep's options, where some of the same letters mean other things."""
    translated = Options({key: options[key] for key in options.keys() & _AS_IN_GREP}, P=[""])
    case = next((key for key in reversed(options) if key in ("i", "s", "S")), "s")
    literals = re.sub(r"\\.", "", " ".join(texts)) if "F" not in options else " ".join(texts)
    if case == "i" or (case == "S" and literals == literals.lower()):
        translated["i"] = [""]
    if "N" in options:
        translated.pop("n", None)
    if "no-messages" in options:
        translated["s"] = [""]
    if not any(translated.last(key).strip("0") for key in "ABC"):  # no context, so no -- either
        translated = Options({k: v for k, v in translated.items() if k not in "ABC"})
    return translated


def _list_files(call: Call, wanted: RipgrepFilter, names: list[str]) -> Iterator[bytes]:
    call.status = 1
    for name in names or ".":
        try:
            top = call.disk.need(name)
        except ShellError as refusal:
            call.report_error(refusal, 2)
            continue
        listed = iter([name])
        if is_folder(top.entry):
            prefix = name.rstrip("/") + "/" if names else ""
            skip = len(top.path and top.path + b"/")
            listed = (
                prefix + to_text(path[skip:])
                for path, entry in call.disk.below(top.path).items()
                if entry.kind == "file" and wanted.takes_found(top.path, path)
            )
        for each in listed:
            call.status = 2 * call.has_failed
            yield to_bytes(f"{each}\n")


def _search(
    call: Call, options: Options, wanted: RipgrepFilter, names: list[str]
) -> Iterator[bytes]:
    if "e" not in options and not names:
        raise ShellError("the pattern is missing")
    texts = options.get("e") or [names.pop(0)]
    translated = _grep_options(options, texts)
    scanner = Scanner(call, translated, read_pattern(call, translated, texts), counts_zero=False)
    if names or not call.stdin:
        translated["r"] = [""]
    named = {*names, "-"}
    call.status, has_printed = 1, False
    for source, is_among_others in Files(call, translated, names, scanner, wanted):
        labelled = "H" in options or (is_among_others and "I" not in options)
        is_named = source.name in named
        try:
            for row in scanner.scan(source, labelled=labelled, skips_binary=not is_named):
                has_printed |= bool(row)
                yield row
        except ShellError as refusal:
            problem = f"{short(source.name)}: {refusal.problem}"
            call.report_error(ShellError(problem, refusal.instead))
        if scanner.has_matched and "q" in options:
            return
    has_found = has_printed if "L" in options else scanner.has_matched
    call.status = 2 if call.has_failed else int(not has_found)
    if not scanner.has_matched and any("\\|" in text for text in texts) and "F" not in options:
        call.warn("\\| is just the character |", "type a|b for either")


def rg(call: Call) -> Pieces:
    options, names = call.options(_LETTERS, _LONG, 2)
    _check(options)
    if "type-list" in options:
        return [type_list().encode()]
    wanted = RipgrepFilter(call, options)
    if "files" in options:
        rows = _list_files(call, wanted, names)
    else:
        rows = _search(call, options, wanted, names)
    return (row and row[:-1] + b"\0" for row in rows) if "0" in options else rows

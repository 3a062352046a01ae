"""The grep command: its options and patterns."""

from collections.abc import Iterator

from sandbin.shell.call import Call, Options
from sandbin.shell.commands.grep_files import Files, GrepFilter
from sandbin.shell.commands.grep_lines import Scanner
from sandbin.shell.errors import ShellError, short
from sandbin.shell.patterns import nodes
from sandbin.shell.patterns.matching import Pattern
from sandbin.shell.patterns.parser import MAX_LENGTH, read_expression, too_complex
from sandbin.shell.patterns.ripgrep import read_ripgrep_expression

_LETTERS = "rRinlLcvwxoqshHaIEFGPe:A:B:C:m:"
_LONG = {
    "recursive": "r",
    "ignore-case": "i",
    "line-number": "n",
    "count": "c",
    "quiet": "q",
    "files-with-matches": "l",
    "files-without-match": "L",
    "invert-match": "v",
    "text": "a",
    "word-regexp": "w",
    "line-regexp": "x",
    "only-matching": "o",
    "max-count": "m",
    "extended-regexp": "E",
    "fixed-strings": "F",
    "perl-regexp": "P",
    "regexp": "e",
    "no-filename": "h",
    "with-filename": "H",
    "after-context": "A",
    "before-context": "B",
    "context": "C",
    "include": "include:",
    "exclude": "exclude:",
    "exclude-dir": "exclude-dir:",
    "color": "color",
    "colour": "color",
    "no-messages": "s",
}


def read_pattern(call: Call, options: Options, texts: list[str]) -> Pattern:
    """Compile one pattern for all of `texts`. With -P they are in ripgrep's syntax."""
    if sum(map(len, texts)) + len(texts) > MAX_LENGTH:
        raise too_complex()
    lines = [line for text in texts for line in text.split("\n")]
    any_case = "i" in options
    choices: list[nodes.Node]
    if "F" in options or call.name == "fgrep":
        choices = [nodes.exactly(line) for line in lines]
    elif "P" in options:
        if all(line.startswith("(?i)") for line in lines):
            any_case, lines = True, [line.removeprefix("(?i)") for line in lines]
        choices = [read_ripgrep_expression(line) for line in lines]
    else:
        extended = "E" in options or call.name == "egrep"
        choices = [read_expression(line, extended=extended)[0] for line in lines]
    node = nodes.Choice(choices) if choices[1:] else choices[0]
    node = nodes.whole(node) if "x" in options else nodes.as_word(node) if "w" in options else node
    return Pattern(node, call.deadline, any_case=any_case, longest="P" not in options)


def grep(call: Call) -> Iterator[bytes]:
    options, names = call.options(_LETTERS, _LONG, 2)
    if "e" not in options and not names:
        raise ShellError("the pattern is missing")
    texts = options.get("e") or [names.pop(0)]
    scanner = Scanner(call, options, read_pattern(call, options, texts))
    files = Files(call, options, names, scanner, GrepFilter(call, options))
    call.status = 1
    for source, is_among_others in files:
        labelled = "H" in options or (is_among_others and "h" not in options)
        try:
            yield from scanner.scan(source, labelled=labelled, skips_binary="I" in options)
        except ShellError as refusal:
            call.report_error(
                ShellError(f"{short(source.name)}: {refusal.problem}", refusal.instead)
            )
        if scanner.has_matched and "q" in options:
            return
    call.status = 2 if call.has_failed else int(not scanner.has_matched)
    if (
        not scanner.has_matched
        and any("\\d" in text for text in texts)
        and not options.keys() & "FP"
    ):
        call.warn("\\d is just the letter d", "type [0-9] for a digit")

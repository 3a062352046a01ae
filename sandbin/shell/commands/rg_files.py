"""Decides which of a folder's files rg takes: by globs, .gitignore files, types and dots."""

from typing import NamedTuple

from sandbin._units import KIB, format_bytes
from sandbin.shell.call import Call, Options, count
from sandbin.shell.commands.grep_files import check_option_count
from sandbin.shell.disk import Found
from sandbin.shell.errors import ShellError, short, to_text
from sandbin.shell.patterns.matching import Pattern
from sandbin.shell.patterns.ripgrep import read_path_glob
from sandbin.workspace.versions.entries import parents, split
from sandbin.workspace.versions.ignoring import GitIgnore

# In all the .gitignore files of one search, since matching them does not watch the deadline.
_MAX_RULE_BYTES = 256 * KIB
_EXTENSIONS = {
    "c": "c h",
    "cpp": "cpp cc cxx hpp hh hxx h inl",
    "cs csharp": "cs",
    "css": "css scss",
    "csv": "csv",
    "go": "go",
    "html": "html htm ejs",
    "java": "java jsp properties",
    "js": "js jsx mjs cjs vue",
    "json": "json",
    "jsonl": "jsonl",
    "kotlin": "kt kts",
    "log": "log",
    "lua": "lua",
    "md markdown": "md markdown mdx",
    "php": "php phtml",
    "py python": "py pyi",
    "rst": "rst",
    "ruby": "rb gemspec rake",
    "rust": "rs",
    "sh": "sh bash zsh ksh",
    "sql": "sql psql",
    "swift": "swift",
    "toml": "toml",
    "ts typescript": "ts tsx cts mts",
    "txt": "txt",
    "xml": "xml xsd xsl xslt",
    "yaml": "yaml yml",
}
_TYPES = {name: endings.split() for names, endings in _EXTENSIONS.items() for name in names.split()}


def type_list() -> str:
    return "".join(f"{name}: *.{', *.'.join(_TYPES[name])}\n" for name in sorted(_TYPES))


def _endings(types: list[str]) -> tuple[str, ...]:
    for name in types:
        if name not in _TYPES:
            instead = "use a glob like -g '*.py', or see rg --type-list"
            raise ShellError(f"there is no type {short(name)}", instead)
    return tuple(f".{extension}" for name in types for extension in _TYPES[name])


class _Glob(NamedTuple):
    pattern: Pattern
    includes: bool
    needs_folder: bool


def _glob(call: Call, text: str, *, any_case: bool) -> _Glob:
    body = text.removeprefix("!").removesuffix("/")
    node = read_path_glob(body.removeprefix("/") if "/" in body else f"**/{body}")
    pattern = Pattern(node, call.deadline, any_case=any_case)
    return _Glob(pattern, not text.startswith("!"), text.endswith("/"))


class RipgrepFilter:
    def __init__(self, call: Call, options: Options) -> None:
        check_option_count(options)
        self._disk = call.disk
        self._cwd = call.disk.find(".")[0]
        self._globs = [
            _glob(call, text, any_case=key == "iglob")
            for key in ("g", "iglob")
            for text in options.get(key, [])
        ]
        self._endings, self._unwanted_endings = (_endings(options.get(key, [])) for key in "tT")
        self._most_depth = count(options.last("d", "1000"), "--max-depth", 2)
        self._takes_hidden = "." in options or len(options.get("u", [])) > 1
        self._takes_ignored = bool(options.keys() & {"u", "no-ignore"})
        self._ignore = GitIgnore(self._read_rules)
        self._rule_bytes = 0
        self._entered: dict[tuple[bytes, bytes], bool] = {}

    def takes_named(self, name: str) -> bool:
        return True

    def takes_found(self, top: bytes, path: bytes) -> bool:
        folders = [folder for folder in parents(path) if len(folder) > len(top)]
        return (
            len(folders) < self._most_depth
            and all(self._enters(top, folder) for folder in reversed(folders))
            and self._takes(top, path, is_folder=False)
        )

    def _enters(self, top: bytes, folder: bytes) -> bool:
        if (top, folder) not in self._entered:
            self._entered[top, folder] = self._takes(top, folder, is_folder=True)
        return self._entered[top, folder]

    def _takes(self, top: bytes, path: bytes, *, is_folder: bool) -> bool:
        """As in ripgrep, a glob overrules all else, and a type overrules a leading dot."""
        self._disk.deadline.check()
        from_cwd = to_text(path.removeprefix(self._cwd + b"/"))
        for glob in reversed(self._globs):
            if (is_folder or not glob.needs_folder) and glob.pattern.is_in(from_cwd):
                return glob.includes
        name = to_text(split(path)[1])
        is_shown = self._takes_hidden or not name.startswith(".")
        if not is_folder:
            if any(glob.includes for glob in self._globs) or name.endswith(self._unwanted_endings):
                return False
            is_shown = name.endswith(self._endings) if self._endings else is_shown
        return is_shown and not self._is_ignored(top, path, is_folder)

    def _is_ignored(self, top: bytes, path: bytes, is_folder: bool) -> bool:
        if self._takes_ignored or not self._ignore.ignores(path, is_folder=is_folder):
            return False
        # Whoever names an ignored folder wants what is in it.
        return not (top and self._ignore.ignores(top, is_folder=True))

    def _read_rules(self, path: bytes) -> bytes:
        self._disk.deadline.check()
        entry = self._disk.draft().entry(path)
        if not entry or entry.kind != "file":
            return b""
        self._rule_bytes += entry.size
        if self._rule_bytes > _MAX_RULE_BYTES:
            problem = f"the .gitignore files have over {format_bytes(_MAX_RULE_BYTES)}"
            raise ShellError(problem, "add --no-ignore, or name a smaller folder")
        return self._disk.read(Found(path, entry))

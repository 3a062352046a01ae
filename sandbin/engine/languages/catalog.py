"""Languages as data: the built-in entries, the operator's changes, and which this host has."""

import functools
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from sandbin._errors import BadRequest, SettingError
from sandbin._settings import (
    PEER_ID_KEYS,
    EngineSettings,
    parse_named,
    parse_switch,
    parse_text,
    parse_words,
    suggest,
)
from sandbin._units import MIB, parse_count, quote
from sandbin.engine.languages.search_path import SearchPath, plan_search_path
from sandbin.engine.languages.toolchains import ImageToolchain, Toolchain, find_toolchain
from sandbin.model.images import read_image_name
from sandbin.model.limits import Limits, read_limits

SUPPORT_FOLDER = "/.sandbin"
PLOTS_FOLDER = f"{SUPPORT_FOLDER}/plots"  # holds only the backend for matplotlib
PREPARED_FOLDER = "/.sandbin/prepared"
COMPILED_FILE = "main"

_UNBUFFERED_STDIO = {"LD_PRELOAD": "{support}/live_output.so"}
_COMPILE_LIMITS = Limits(
    memory_bytes=512 * MIB,
    cpu_percent=200,
    wall_clock_ms=10_000,
    output_bytes=MIB // 4,
    file_size_bytes=64 * MIB,
    tmpfs_bytes=128 * MIB,
    open_files=1024,
)


@dataclass(frozen=True, kw_only=True)
class LanguageConfig:
    """A language as it is written in TOML."""

    source: str
    program: tuple[str, ...]
    run: tuple[str, ...]
    enabled: bool = True
    on_demand: bool = False
    image: str | None = None
    aliases: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    locate: tuple[str, ...] = ()
    version: tuple[str, ...] = ("--version",)
    binds: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()
    warm: Literal["none", "park", "fork"] = "none"
    preload: tuple[str, ...] = ()
    preload_on_demand: tuple[str, ...] = ()
    read_at_start: tuple[str, ...] = ()
    env_at_start: tuple[str, ...] = ()
    plain_newlines: bool = False
    shortcuts: bool = True
    prepare: tuple[str, ...] = ()
    compile: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    live_env: Mapping[str, str] = field(default_factory=_UNBUFFERED_STDIO.copy)
    compile_env: Mapping[str, str] = field(default_factory=dict)
    limits: Mapping[str, int] = field(default_factory=dict)
    compile_limits: Mapping[str, int] = field(default_factory=dict)
    load_error: str | None = None
    heap_error: str | None = None
    self_test: tuple[str, ...] = ()
    hello: str | None = None
    example: str | None = None
    peer_ids: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by `PEER_ID_KEYS`


@dataclass(frozen=True, eq=False)
class Language:
    """A configured language whose toolchain was found on this host."""

    name: str
    entry: LanguageConfig
    toolchain: Toolchain
    limits: Limits
    compile_limits: Limits
    used: "tuple[Language, ...]" = ()  # the languages in `entry.uses` that were found

    @functools.cached_property
    def folders(self) -> tuple[str, ...]:
        """The host's folders that its guests need."""
        return tuple(folder for each in (self, *self.used) for folder in each.toolchain.folders)

    @property
    def commands(self) -> dict[str, str]:
        """Maps each usual command name, such as `python`, to the toolchain's program."""
        return dict.fromkeys(self.entry.commands, self.toolchain.program)

    @functools.cached_property
    def search_path(self) -> SearchPath:
        """Its guests' PATH."""
        languages = (*self.used, self)
        folders = [os.path.dirname(each.toolchain.program) for each in languages]
        commands = {name: path for each in languages for name, path in each.commands.items()}
        return plan_search_path(folders, commands)

    @functools.cached_property
    def version(self) -> str | None:
        """The toolchain's version. The first access runs the program, and blocks."""
        return self.toolchain.version(self.entry.version)

    @functools.cached_property
    def suffixes(self) -> tuple[str, ...]:
        """The extensions of this language's source files."""
        own = os.path.splitext(self.entry.source)[1]
        return tuple(filter(None, (own, *self.entry.extensions)))

    def encode_source(self, code: str) -> bytes:
        if self.entry.plain_newlines:
            code = code.removeprefix("\ufeff").replace("\r\n" if "\n" in code else "\r", "\n")
        return code.encode(errors="surrogateescape")


def _command(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(type(w) is str and "\0" not in w for w in value):
        raise ValueError('a list of words, such as ["{program}", "main.rb"]')
    return tuple(value)


def _paths(value: object) -> tuple[str, ...]:
    return (parse_text(value),) if isinstance(value, str | os.PathLike) else _command(value)


def _extensions(value: object) -> tuple[str, ...]:
    return tuple("." + word.lower().removeprefix(".") for word in parse_words(value))


def _variables(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(
        re.fullmatch(r"\w+", name) and type(text) is str and "\0" not in text
        for name, text in value.items()
    ):
        raise ValueError("a table of names and strings")
    return dict(value)


def _file_name(value: object) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name := parse_text(value), re.ASCII):
        raise ValueError("a plain file name, such as main.rb")
    return name


def _numbers(value: object) -> tuple[int, ...]:
    return tuple(map(parse_count, value if isinstance(value, list) else [value]))


def _file_names(value: object) -> tuple[str, ...]:
    return tuple(map(_file_name, parse_words(value)))


def _modules(value: object) -> tuple[str, ...]:
    if not all(re.fullmatch(r"\w+(\.\w+)*", name) for name in parse_words(value)):
        raise ValueError("a list of modules' names, such as scipy.stats")
    return parse_words(value)


def _pattern(value: object) -> str:
    try:
        return re.compile(parse_text(value)).pattern
    except re.error:
        raise ValueError("a regular expression") from None


def _image(value: object) -> str:
    try:
        return read_image_name("image", value)
    except BadRequest:
        raise ValueError("an image's name, such as python:3.12") from None


def _warm(value: object) -> object:
    if value not in ("none", "park", "fork"):
        raise ValueError("none, park or fork")
    return value


_PARSERS: dict[str, Callable[[object], object]] = {
    "source": _file_name,
    "hello": parse_text,
    "example": parse_text,
    **dict.fromkeys(PEER_ID_KEYS, _numbers),
    "warm": _warm,
    "image": _image,
    "commands": _file_names,
    "preload_on_demand": _modules,
    "env_at_start": parse_words,
    "load_error": _pattern,
    "heap_error": _pattern,
    "extensions": _extensions,
    **dict.fromkeys(("program", "binds"), _paths),
    **dict.fromkeys(("enabled", "on_demand", "plain_newlines", "shortcuts"), parse_switch),
    **dict.fromkeys(("aliases", "preload", "read_at_start", "uses"), parse_words),
    **dict.fromkeys(("run", "locate", "version", "prepare", "compile", "self_test"), _command),
    **dict.fromkeys(("env", "live_env", "compile_env"), _variables),
}
_LIMIT_KEYS = ("limits", "compile_limits")
_REQUIRED_KEYS = ("source", "program", "run")


def _base_table(name: str, table: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns the built-in table that an operator's table changes, or an empty one.

    A whole definition takes nothing from `more.toml`, so adding a language there never changes an
    operator's own of the same name.
    """
    if name in _built_in_tables():
        return _built_in_tables()[name]
    is_whole = "like" in table or all(key in table for key in _REQUIRED_KEYS)
    return {} if is_whole else _more_tables().get(name, {})


def _any_table(name: str) -> Mapping[str, Any]:
    return _built_in_tables().get(name) or _more_tables().get(name, {})


def _read_entry(name: str, table: object) -> LanguageConfig:
    label = f"languages.{name}"
    if not isinstance(table, Mapping):
        raise SettingError(f"{label} is {quote(table)}; it must be a table")
    changes = dict(table)
    base = dict(_base_table(name, table))
    if (like := changes.pop("like", None)) is not None:
        if not isinstance(like, str) or not _any_table(like):
            names = ", ".join([*_built_in_tables(), *_more_tables()])
            raise SettingError(f"{label}.like is {quote(like)}; use one of {names}")
        base = {**_any_table(like), **{key: [] for key in ("aliases", "extensions", *PEER_ID_KEYS)}}
    if base.get("program") == ["javac"] and "javac" not in str(changes.get("program", "javac")):
        base["locate"] = []  # it finds the JDK, which lacks other JVM languages' launchers
    values: dict[str, Any] = {}
    for key, value in [*base.items(), *changes.items()]:
        if key in _LIMIT_KEYS:
            parsed: object = read_limits(value, f"{label}.{key}")
        elif key in _PARSERS:
            parsed = parse_named(f"{label}.{key}", value, _PARSERS[key])
        else:
            hint = suggest(key, [*_PARSERS, *_LIMIT_KEYS, "like"])
            raise SettingError(f"{label}.{key} is not a setting{hint}")
        values[key] = values.get(key, {}) | parsed if isinstance(parsed, dict) else parsed
    if missing := [key for key in _REQUIRED_KEYS if not values.get(key)]:
        raise SettingError(f"{label} is a new language, so it needs {', '.join(missing)}")
    peer_ids = {key: values.pop(key, ()) for key in PEER_ID_KEYS}
    return LanguageConfig(**values, peer_ids=peer_ids)


@functools.cache
def _built_in_tables() -> Mapping[str, Mapping[str, Any]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@functools.cache
def _more_tables() -> Mapping[str, Mapping[str, Any]]:
    """The on-demand languages. They are read only when needed, to keep `sandbin run` quick."""
    text = Path(__file__).with_name("more.toml").read_text(encoding="utf-8")
    return {name: {**table, "on_demand": True} for name, table in tomllib.loads(text).items()}


def _read_first_entries(settings: EngineSettings) -> dict[str, LanguageConfig]:
    """Returns the languages of `catalog.toml`, and all that the settings name."""
    tables: dict[str, Any] = {name: {} for name in _built_in_tables()}
    tables |= {name.lower(): table for name, table in settings.languages.items()}
    if settings.python and isinstance(tables["python"], Mapping):
        tables["python"] = {**tables["python"], "program": settings.python}
    entries = {name: _read_entry(name, table) for name, table in tables.items()}
    for name, table in tables.items():
        if entries[name].on_demand and "uses" not in table:
            continue  # built in, and right whatever the settings make those languages use
        for used in entries[name].uses:
            if used not in entries and used in _more_tables():
                entries[used] = _read_entry(used, {})
            if used not in entries or entries[used].uses:
                wanted = "it must name languages that use no other"
                raise SettingError(f"languages.{name}.uses has {quote(used)}; {wanted}")
    return entries


def _read_more_entries(first: Mapping[str, LanguageConfig]) -> dict[str, LanguageConfig]:
    """Returns the rest of `more.toml`, without the names and ids that `first` has taken."""
    names = {*first, *(alias.lower() for entry in first.values() for alias in entry.aliases)}
    ids = {(key, n) for it in first.values() for key in PEER_ID_KEYS for n in it.peer_ids[key]}
    entries = {name: _read_entry(name, {}) for name in _more_tables() if name not in names}
    return {
        name: replace(
            entry,
            aliases=tuple(alias for alias in entry.aliases if alias not in names),
            peer_ids={
                key: tuple(n for n in numbers if (key, n) not in ids)
                for key, numbers in entry.peer_ids.items()
            },
        )
        for name, entry in entries.items()
    }


def iter_entries(settings: EngineSettings) -> Iterator[tuple[str, LanguageConfig]]:
    """Yields every language by name. A caller that stops early may spare reading `more.toml`."""
    first = _read_first_entries(settings)
    yield from first.items()
    if settings.more_languages:
        yield from _read_more_entries(first).items()


def read_entries(settings: EngineSettings) -> dict[str, LanguageConfig]:
    return dict(iter_entries(settings))


def built_in_programs(name: str) -> list[str]:
    """Returns the names that a built-in language's program usually has, such as python3."""
    table = _built_in_tables().get(name, {})
    return [*table.get("program", ()), *table.get("commands", ())]


def has_built_in_compile(language: Language) -> bool:
    """Returns whether a language is built in and still has its built-in compile command."""
    return list(language.entry.compile) == _any_table(language.name).get("compile")


def shortcuts_of(language: Language) -> str | None:
    """Returns the built-in language whose shortcuts are safe for this one, if there is one.

    They are known to be safe only with the built-in commands and variables.
    """
    if language.entry.shortcuts:
        for name in ("c", "cpp", "java", "ruby"):
            if _commands(language.entry) == _built_in_commands(name):
                return name
    return None


def _commands(entry: LanguageConfig) -> tuple[object, ...]:
    return entry.prepare, entry.compile, entry.run, entry.compile_env, entry.env, entry.live_env


@functools.cache
def _built_in_commands(name: str) -> tuple[object, ...]:
    return _commands(_read_entry(name, {}))


def _spellings(entries: Mapping[str, LanguageConfig]) -> dict[str, str]:
    aliases = {alias.lower(): name for name, entry in entries.items() for alias in entry.aliases}
    return aliases | {name: name for name in entries}


class Catalog:
    def __init__(
        self,
        settings: EngineSettings,
        *,
        lazy: bool = False,
        entries: dict[str, LanguageConfig] | None = None,
    ) -> None:
        """Finds the languages' toolchains. If `lazy`, each is found on first use, which blocks."""
        self._defaults = Limits().overridden(read_limits(settings.limits, "limits"))
        self._entries = _read_first_entries(settings) if entries is None else entries
        self._has_more = entries is None and settings.more_languages
        self._found: dict[str, Language | str] = {}  # a string says why it is missing
        self._names = _spellings(self._entries)
        for name, entry in (self._entries if lazy else self._all_entries).items():
            if not lazy or entry.preload:
                self._look_up(name)

    @functools.cached_property
    def _all_entries(self) -> dict[str, LanguageConfig]:
        return self._entries | (_read_more_entries(self._entries) if self._has_more else {})

    @functools.cached_property
    def _all_names(self) -> dict[str, str]:
        return _spellings(self._all_entries)

    def name_of(self, spelling: str) -> str | None:
        """Returns a language's own name, whether or not it is installed."""
        spelling = spelling.strip().lower()
        return self._names.get(spelling) or self._all_names.get(spelling)

    def _entry(self, name: str) -> LanguageConfig:
        return self._entries.get(name) or self._all_entries[name]

    @functools.cached_property
    def available(self) -> dict[str, Language]:
        found = {name: self._look_up(name) for name in self._all_entries}
        return {name: what for name, what in found.items() if isinstance(what, Language)}

    @property
    def missing(self) -> dict[str, str]:
        found = {name: self._look_up(name) for name in self._all_entries}
        return {name: why for name, why in found.items() if isinstance(why, str)}

    @property
    def found_so_far(self) -> list[Language]:
        return [what for what in self._found.values() if isinstance(what, Language)]

    def _look_up(self, name: str) -> Language | str:
        if name not in self._found:
            self._found[name] = self._search(name, self._entry(name))
        return self._found[name]

    def _with_limits(self, name: str, entry: LanguageConfig, toolchain: Toolchain) -> Language:
        limits = self._defaults.overridden(entry.limits)
        compile_limits = _COMPILE_LIMITS.overridden(entry.compile_limits)
        others = () if isinstance(toolchain, ImageToolchain) else map(self._look_up, entry.uses)
        used = tuple(it for it in others if isinstance(it, Language) and not it.entry.image)
        return Language(name, entry, toolchain, limits, compile_limits, used)

    def _search(self, name: str, entry: LanguageConfig) -> Language | str:
        if not entry.enabled:
            return "it is turned off in the settings"
        if entry.image:
            return self.for_image(name)
        if toolchain := find_toolchain(entry.program, entry.locate, entry.binds):
            return self._with_limits(name, entry, toolchain)
        if list(entry.program) == _any_table(name).get("program"):
            return f"{entry.program[0]} is not installed"
        label = "python" if name == "python" else f"languages.{name}.program"
        why = "and there is no such program"
        if os.path.isdir(entry.program[0]):
            why = "which is a folder; name the program in it"
        raise SettingError(f"{label} is {entry.program[0]}, {why}")

    def why_missing(self, name: str) -> str | None:
        found = (
            self._look_up(name) if self.name_of(name) == name else f"there is no language {name}"
        )
        return found if isinstance(found, str) else None

    def name_for_file(self, path: str) -> str | None:
        suffix = os.path.splitext(path)[1].lower()
        return next(
            (name for name, it in self._all_entries.items() if suffix in it.extensions), None
        )

    def for_image(self, spelling: str, label: str = "language") -> Language:
        """Returns a language whose program is yet to be found, inside a run's image."""
        name = self.name_of(spelling)
        if not name or not (entry := self._entry(name)).enabled:
            return self.find(spelling, label)  # which says why not
        return self._with_limits(name, entry, ImageToolchain("".join(entry.program[:1]), ()))

    def find(self, spelling: str, label: str = "language") -> Language:
        name = self.name_of(spelling)
        if isinstance(found := name and self._look_up(name), Language):
            return found
        why = f", but {found}" if found else ""
        raise BadRequest(f"{label} is {quote(spelling)}{why}; use {', '.join(self.available)}")

"""The languages that workers have, as a front end knows them."""

import dataclasses
import json
from collections.abc import Iterable, Sequence

from sandbin._settings import PEER_ID_KEYS, EngineSettings
from sandbin.engine.languages.catalog import Catalog, Language, LanguageConfig, read_entries
from sandbin.engine.languages.toolchains import Toolchain
from sandbin.model.limits import Limits
from sandbin.model.wire import Json

# The language fields that a worker advertises. Its environment and folders are left out.
_ADVERTISED = (
    "source",
    "run",
    "aliases",
    "extensions",
    "plain_newlines",
    "compile",
    "limits",
    "compile_limits",
    "hello",
    "example",
)


@dataclasses.dataclass(frozen=True)
class _RemoteToolchain(Toolchain):
    """A toolchain on a worker, of which only the version is known here."""

    offered_version: str | None = None

    def version(self, arguments: Sequence[str]) -> str | None:
        return self.offered_version


def describe(catalog: Catalog, budget_bytes: int) -> bytes:
    """Returns a worker's languages and memory budget as JSON. It blocks to read the versions."""
    languages = {
        name: {
            "version": found.version,
            **{key: getattr(found.entry, key) for key in _ADVERTISED},
            **found.entry.peer_ids,
        }
        for name, found in catalog.available.items()
    }
    offer = {"languages": languages, "missing": catalog.missing, "budgetBytes": budget_bytes}
    return json.dumps(offer).encode()


def _entry(offered: Json) -> LanguageConfig:
    values: Json = {
        k: tuple(offered[k]) if isinstance(offered[k], list) else offered[k] for k in _ADVERTISED
    }
    return LanguageConfig(
        program=(), peer_ids={key: offered[key] for key in PEER_ID_KEYS}, **values
    )


def placeholder_language(name: str) -> Language:
    """Returns a placeholder language, for a request that is decoded but never run."""
    entry = LanguageConfig(source="", program=(), run=())
    return Language(name, entry, _RemoteToolchain("", ()), Limits(), Limits())


class ClusterCatalog(Catalog):
    """The catalog of the languages that workers offer.

    Default limits come from this front end's settings. Where workers differ, the first one wins.
    """

    def __init__(self, settings: EngineSettings, offers: Iterable[Json]) -> None:
        self._offered: dict[str, Json] = {}
        self._missing: dict[str, str] = {}
        budgets = []
        for offer in offers:
            self._offered |= {k: v for k, v in offer["languages"].items() if k not in self._offered}
            self._missing |= offer["missing"]
            budgets.append(offer["budgetBytes"])
        self.budget_bytes: int = min(budgets, default=1 << 50)
        own = read_entries(settings)  # a run may still find such a language in its image
        absent = {
            name: own.get(name) or placeholder_language(name).entry
            for name in self._missing
            if name not in self._offered
        }
        super().__init__(
            settings, entries={k: _entry(v) for k, v in self._offered.items()} | absent
        )

    def _search(self, name: str, entry: LanguageConfig) -> Language | str:
        if name not in self._offered:
            return f"no worker has it ({self._missing[name]})"
        return self._with_limits(
            name, entry, _RemoteToolchain("", (), self._offered[name]["version"])
        )

"""Learns what a Python's start-up and imports depend on, by running `guest/probe.py`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sandbin._native import Launch
from sandbin.engine.execution.self_test import run_own_program
from sandbin.engine.languages.catalog import SUPPORT_FOLDER
from sandbin.engine.sandbox.factory import Build
from sandbin.engine.sandbox.spec import UNPARKED, SandboxSpec


class StartUp(NamedTuple):
    modules: frozenset[str]  # that are loaded
    looked_up: frozenset[str]  # top-level names, which a run's own file would have shadowed
    variables: frozenset[str] | None  # that were read, or None if any may have been
    memory_bytes: int


async def probe(build: Build, spec: SandboxSpec, modules: Sequence[str]) -> StartUp | None:
    """Returns None if an import fails or prints, since a fork would not show that."""
    argv = spec.argv[0], "-S", f"{SUPPORT_FOLDER}/probe.py", *modules
    environment = {**spec.environment, **UNPARKED}
    plain = replace(spec, launch=Launch.ON_START, argv=argv, environment=environment)
    outcome = await run_own_program(build, plain, ())
    if outcome.judgement.verdict != "ok" or outcome.stderr:
        return None
    try:
        report = json.loads(outcome.stdout)
    except ValueError:
        return None
    # Native code reads variables unseen. The interpreter's own are known from its manual.
    is_unknown = report["has_foreign_code"] or "" in report["variables"]
    return StartUp(
        frozenset(report["modules"]),
        frozenset(report["looked_up"]),
        None if is_unknown else frozenset(report["variables"]),
        report["memory_bytes"],
    )

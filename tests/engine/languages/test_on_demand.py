"""On-demand languages cost nothing until they are used, and give way to the operator's own."""

import subprocess
import sys

import pytest

from sandbin._settings import EngineSettings
from sandbin.engine.languages.catalog import Catalog, read_entries

OWN = {"source": "a.txt", "program": "cat", "run": ["{program}", "{source}"]}


def test_a_server_leaves_one_alone_until_it_is_used(serve, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("lua") / "bin").mkdir()
    folder.parent.chmod(0o755)
    asked, program = folder / "asked", folder / "lua"
    program.write_text(f'#!/bin/sh\n[ "$1" = -v ] && touch {asked} && echo 5.4.9 || cat "$1"\n')
    program.chmod(0o755)
    server = serve("--languages", f"lua.program={program}")

    def listed_version():
        listed = server.get("/languages").json["languages"]
        return next(item["version"] for item in listed if item["name"] == "lua")

    def execute(language):
        body = {"language": language, "version": "*", "files": [{"content": "echo hi"}]}
        return server.call("POST", "/api/v2/execute", body).json

    assert execute("bash")["run"]["stdout"] == "hi\n"
    body = {"language_id": 46, "source_code": "true"}
    assert server.call("POST", "/submissions?wait=true", body).json["status"]["id"] == 3
    assert {"id": 64, "name": "Lua"} in server.get("/judge0/languages").json
    assert (listed_version(), asked.exists()) == (None, False)
    first = server.run("text", "lua")
    assert (first["start"], first["stdout"]) == ("cold", "text")
    assert listed_version() == "5.4.9"
    used = execute("lua")
    assert (used["version"], used["run"]["stdout"]) == ("5.4.9", "echo hi")


@pytest.mark.parametrize(("name", "is_read"), [("a.sh", False), ("a.lua", True)])
def test_the_run_command_reads_their_definitions_only_for_one_of_them(tmp_path, name, is_read):
    (tmp_path / name).write_text("")
    watch = "sys.addaudithook(lambda event, about: event == 'open' and print(about[0], flush=True))"
    code = f"import runpy, sys; {watch}; runpy.run_module('sandbin', run_name='__main__')"
    opened = subprocess.run(
        [sys.executable, "-c", code, "run", tmp_path / name],
        input="",
        capture_output=True,
        text=True,
    ).stdout
    assert ("catalog.toml" in opened, "more.toml" in opened) == (True, is_read)


@pytest.mark.parametrize("table", [OWN, {"like": "c"}])
def test_a_whole_definition_takes_nothing_from_the_built_in_one(table):
    entries = read_entries(EngineSettings(languages={"kotlin": table, "mine": table}))
    assert entries["kotlin"] == entries["mine"]


def test_a_partial_table_changes_the_built_in_one():
    tables = {"kotlin": {"on_demand": False}, "second": {"like": "kotlin"}}
    entries = read_entries(EngineSettings(languages=tables))
    assert (entries["kotlin"].on_demand, entries["kotlin"].aliases) == (False, ("kt",))
    assert entries["second"].compile == entries["kotlin"].compile != ()


def test_the_operators_names_and_ids_stay_its_own():
    own = OWN | {"aliases": ["lua", "ts"], "judge0_ids": [74]}
    settings = EngineSettings(languages={"mine": own, "node": {"uses": ["python"]}})
    catalog, entries = Catalog(settings, lazy=True), read_entries(settings)
    assert [catalog.find(name).name for name in ("lua", "ts")] == ["mine", "mine"]
    assert "lua" not in entries
    assert entries["typescript"].peer_ids["judge0_ids"] == (94, 101)


def test_one_setting_leaves_out_all_that_are_not_named():
    entries = read_entries(
        EngineSettings(more_languages=False, languages={"lua": {"enabled": True}})
    )
    assert [name for name, entry in entries.items() if entry.on_demand] == ["lua"]

"""The on-demand languages under the ids and names that the peers give them."""

import pytest

# Judge0's id and the start of its title, Piston's name, and SandboxFusion's.
NAMES = {
    "typescript": (74, "TypeScript (", "typescript", "typescript"),
    "csharp": (51, "C# (Mono", "csharp", "csharp"),
    "kotlin": (78, "Kotlin (", "kotlin", None),
    "php": (68, "PHP (", "php", "php"),
    "pypy": (28, "Python 3", "pypy", None),
    "sql": (82, "SQL (SQLite", "sqlite3", "sql"),
    "lua": (64, "Lua (", "lua", "lua"),
    "r": (80, "R (", "rscript", "R"),
    "haskell": (61, "Haskell (GHC", "haskell", None),
    "ocaml": (65, "OCaml (", "ocaml", None),
    "pascal": (67, "Pascal (FPC", "pascal", None),
    "fortran": (59, "Fortran (GFortran", "fortran", None),
    "scala": (81, "Scala (", "scala", "scala"),
    "d": (56, "D (", "d", "D_ut"),
    "lisp": (55, "Common Lisp (SBCL", "lisp", None),
    "elixir": (57, "Elixir (", "elixir", None),
}


def run_code(server, language, code):
    body = {"language": language, "code": code, "compile_timeout": 30}
    return server.call("POST", "/run_code", body).json


@pytest.mark.parametrize("language", NAMES)
def test_each_peer_runs_it(server, catalog, language):
    number, title, piston, fusion = NAMES[language]
    hello = catalog.find(language).entry.hello
    body = {"language_id": number, "source_code": hello}
    judged = server.call("POST", "/submissions?wait=true&fields=*", body).json
    name = judged["language"]["name"]
    assert (judged["stdout"], name.startswith(title), "?" in name) == ("hello\n", True, False), (
        judged
    )
    body = {"language": piston, "version": "*", "files": [{"name": "job", "content": hello}]}
    executed = server.call("POST", "/api/v2/execute", body).json
    assert (executed["language"], executed["run"]["stdout"]) == (piston, "hello\n"), executed
    if fusion:
        assert run_code(server, fusion, hello)["run_result"]["stdout"] == "hello\n"


@pytest.mark.parametrize(
    ("language", "name", "code"),
    [
        ("kotlin", "kotlin_script", "val n = listOf(3, 4).sum()\nprintln(n)"),
        ("d", "D_ut", "import std.stdio; unittest { writeln(7); } void main() {}"),
        ("php", "php", "echo 7;"),
        ("typescript", "typescript", "const n: string = 7; console.log(n)"),
    ],
    ids=["kotlin", "d", "php", "typescript"],
)
def test_sandbox_fusions_own_ways(server, language, name, code):
    answer = run_code(server, name, code)
    assert answer["status"] == "Success", answer
    assert answer["run_result"]["stdout"].strip() == "7"

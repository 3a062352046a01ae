"""What docs/languages.md says about single languages."""

import pytest

SECOND_FILES = {
    "typescript": ("import { n } from './lib/other'; console.log(n)", "lib/other.ts", "export const n = 7"),
    "csharp": ("class A { static void Main() { System.Console.WriteLine(B.N); } }", "B.cs", "class B { public const int N = 7; }"),
    "kotlin": ("fun main() { println(n) }", "Other.kt", "val n = 7"),
    "haskell": ("import Other\nmain = print n", "Other.hs", "module Other where\nn = 7 :: Int"),
    "ocaml": ("let () = print_int Other.n", "other.ml", "let n = 7"),
    "pascal": ("uses other; begin writeln(n) end.", "other.pas", "unit other; interface const n = 7; implementation end."),
    "fortran": ("use other\nprint *, n\nend", "other.f90", "module other\ninteger :: n = 7\nend module"),
    "scala": ("object A { def main(a: Array[String]): Unit = println(B.n) }", "B.scala", "object B { val n = 7 }"),
    "d": ("import std.stdio, other; void main() { writeln(n); }", "other.d", "int n = 7;"),
}  # fmt: skip


@pytest.mark.parametrize("language", SECOND_FILES)
def test_a_second_source_file_is_compiled(runner, language):
    code, name, other = SECOND_FILES[language]
    result = runner.run(language, code, files={name: other})
    assert result.stdout.strip() == "7", result


@pytest.mark.parametrize("language", ["typescript"])
def test_types_are_checked_unless_that_is_turned_off(runner, language):
    code = "const n: number = 'seven'; console.log(n)"
    checked = runner.run(language, code)
    assert (checked.verdict, "main.ts(1,7)" in checked.stderr) == ("compile_error", True)
    assert runner.run(language, code, compile_args=["--noCheck"]).stdout == "seven\n"
    assert runner.run(language, "let = (", compile_args=["--noCheck"]).verdict == "compile_error"
    assert runner.run(language, "1", compile_args=["--nonsense"]).verdict == "compile_error"


@pytest.mark.parametrize("language", ["sql"])
def test_sql_opens_a_given_database_and_quotes_its_arguments(runner, language):
    code = "create table t (n); insert into t values (7);\n.save db.sqlite"
    [made] = runner.run(language, code, collect=["db.sqlite"]).files
    files = {"db.sqlite": made.content}
    result = runner.run(language, "select n, arg from t, argv;", files=files, args=["it's &"])
    assert result.stdout == "7|it's &\n", result


@pytest.mark.parametrize("language", ["php"])
def test_php_has_its_extensions(runner, language):
    assert runner.run(language, "<?php echo ctype_digit('7');").stdout == "1"


@pytest.mark.needs("scalac")
def test_scala_takes_procedures_and_its_errors_have_no_colours(runner):
    assert runner.run("scala", "object A { def main(a: Array[String]) { print(1) } }").stdout == "1"
    diagnostics = runner.run("scala", "object A { val }").compile.diagnostics
    assert ("Error" in diagnostics, "\x1b" in diagnostics) == (True, False)

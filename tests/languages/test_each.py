"""Each on-demand language for real, at default limits."""

import pytest

from tests.languages.programs import PROGRAMS

each = pytest.mark.parametrize("language", PROGRAMS)


def test_every_on_demand_language_has_programs(catalog):
    names = [*catalog.available, *catalog.missing]
    on_demand = {name for name in names if catalog.for_image(name).entry.on_demand}
    assert on_demand == {*PROGRAMS, "multifile"}


@each
def test_hello_and_the_example_as_windows_saves_it(runner, catalog, language):
    entry = catalog.find(language).entry
    hello = runner.run(language, entry.hello)
    assert (hello.verdict, hello.stdout, hello.stderr) == ("ok", "hello\n", ""), hello
    result = runner.run(language, "\ufeff" + entry.example.replace("\n", "\r\n"))
    assert (result.verdict, result.stderr, len(result.stdout) > 20) == ("ok", "", True), result


@each
def test_it_reads_stdin_and_its_arguments(runner, language):
    result = runner.run(language, PROGRAMS[language].add, stdin="40\n", args=["2"])
    assert (result.verdict, result.stdout, result.stderr) == ("ok", "42\n", ""), result


@each
def test_a_broken_program_is_explained(runner, catalog, language):
    result = runner.run(language, PROGRAMS[language].broken)
    expected = "compile_error" if catalog.find(language).entry.compile else "error"
    assert result.verdict == expected, result
    assert any(word in result.stderr.lower() for word in ("error", "expected")), result


@each
def test_an_endless_loop_times_out(runner, language):
    result = runner.run(language, PROGRAMS[language].spin, limits={"wall_clock_ms": 1500})
    assert (result.verdict, result.stderr) == ("timeout", ""), result


@each
def test_it_stops_at_the_memory_limit(runner, language):
    programs = PROGRAMS[language]
    result = runner.run(language, programs.hoard)
    heap_is_full = result.reason == "heap" and programs.full and programs.full in result.stderr
    assert result.verdict == "memory_limit" or heap_is_full, result


@pytest.mark.parametrize("language", [name for name, it in PROGRAMS.items() if it.churn])
def test_garbage_is_collected_before_the_memory_limit(runner, language):
    result = runner.run(language, PROGRAMS[language].churn)
    assert (result.verdict, result.stdout) == ("ok", "done\n"), result


@each
def test_it_runs_cases_and_checks_them(runner, language):
    programs = PROGRAMS[language]
    cases = [{"stdin": f"{n}\n", "args": ["2"]} for n in (3, 4)]
    checker = {"language": language, "code": programs.check}
    result = runner.run(language, programs.add, cases=cases, checker=checker)
    assert [case.passed for case in result.cases] == [True, False], result
    assert result.verdict == "wrong_answer"


@each
def test_a_broken_checker_is_not_a_wrong_answer(runner, language):
    checker = {"language": language, "code": PROGRAMS[language].broken}
    result = runner.run("bash", "echo 5", cases=[{}], checker=checker)
    assert result.verdict == "checker_error", result

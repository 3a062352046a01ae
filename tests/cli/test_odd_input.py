"""Input that strains a parser gets one clear line."""

import pytest

from tests.cli.test_commands import cli

SETTINGS = {
    "nested arrays": "limits = " + "[" * 5000 + "]" * 5000,
    "less nested arrays": "limits.pids = " + "[" * 300 + "]" * 300,
    "nested keys": "limits" + ".a" * 3000 + " = 1",
    "nested keys of a language": "languages.bash.env" + ".a" * 3000 + " = 1",
    "a long number": "pool_size = " + "9" * 5000,
    "a long number in hex": "pool_size = 0x" + "f" * 5000,
    "a long limit in hex": "limits.pids = 0x" + "f" * 5000,
    "a long number in quotes": f'limits.memory_bytes = "{"9" * 5000}M"',
    "a long number for a word": "languages.bash.env.A = 0x" + "f" * 5000,
    "a NUL in a path": 'cache_dir = "a\\u0000b"',
}
CASES = {
    "nested": "[" * 100_000,
    "less nested": '[{"stdin": ' + "[" * 900 + "]" * 900 + "}]",
    "a long number": '[{"limits": {"cpuMs": ' + "9" * 5000 + "}}]",
    "a less long number": '[{"limits": {"cpuMs": ' + "9" * 4000 + "}}]",
}


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        pytest.param(flag, text, id=f"{flag} {name}")
        for flag, texts in (("--config", SETTINGS), ("--cases", CASES))
        for name, text in texts.items()
    ],
)
def test_it_is_refused_in_a_line(tmp_path, flag, text):
    (tmp_path / "given").write_text(text)
    done = cli(
        "run",
        "-l",
        "bash",
        "-e",
        "true",
        flag,
        tmp_path / "given",
        "--limits",
        "pids=9" if flag == "--cases" else "open_files=99",
    )
    assert (done.returncode, done.stderr.count("\n"), len(done.stderr) < 600) == (1, 1, True), (
        done.stderr
    )

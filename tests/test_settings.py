import re
from pathlib import Path

import pytest

from sandbin import SettingError
from sandbin._settings import FIELDS, load_settings
from sandbin._units import parse_bytes, parse_milliseconds
from sandbin.engine.languages.catalog import Catalog


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    config = tmp_path / "sandbin.toml"
    config.write_bytes(
        b"\xef\xbb\xbfport = 1\r\nmax-per-key = 2\r\npool_size = 3\r\n"
        b'[limits]\r\npids = 4\r\nmemory_bytes = "5M"'
    )
    environment = {"PORT": "6", "SANDBIN_MAX_PER_KEY": "7", "SANDBIN_LIMITS": "pids=8"}
    settings = load_settings(
        {"max_per_key": "9"}, config=str(config), environment=environment, serving=True
    )
    assert (settings.port, settings.max_per_key, settings.pool_size) == (6, 9, 3)
    limits = Catalog(settings).find("bash").limits
    assert (limits.pids, limits.memory_bytes) == (8, 5 << 20)


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("prot = 1", "prot in .* is not a setting; did you mean port"),
        ("port = true", "port in .* is true; it must be a whole number from 0 to 65535"),
        ("port = ", "is not TOML"),
        ("token = 12345", "token in [^ ]* must be text$"),
        ("[limits]\nram = 1", "limits.ram is not a limit"),
        (
            "[languages.c]\ncompiler = 'x'",
            "languages.c.compiler is not a setting; did you mean compile",
        ),
        (
            "[languages.cobol]\nprogram = 'ruby'",
            "languages.cobol is a new language, so it needs source, run",
        ),
        ("[languages.c]\nsource = '../x'", "languages.c.source is '../x'"),
        ("python = '/no/python'", "python is /no/python, and there is no such program"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, toml, said):
    (config := tmp_path / "sandbin.toml").write_text(toml)
    with pytest.raises(SettingError, match=said):
        Catalog(load_settings({}, config=str(config), environment={}))


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_bytes, "256M", 256 << 20),
        (parse_bytes, " 1.5 gib", 3 << 29),
        (parse_bytes, 1000, 1000),
        (parse_milliseconds, "2s", 2000),
        (parse_milliseconds, "0.25S", 250),
        (parse_milliseconds, "30d", 2_592_000_000),
    ],
)
def test_units(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("text", ["", "-1", "1.5", "2s", "1e9", "nan", True, None])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ValueError, match="a size"):
        parse_bytes(text)


def test_the_manual_has_every_setting():
    manual = (Path(__file__).parents[1] / "docs/configuration.md").read_text()
    assert set(FIELDS) <= set(re.findall(r"`(\w+)`", manual))

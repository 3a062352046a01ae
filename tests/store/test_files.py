import json
import os
import time
import uuid

from sandbin.store.eviction import Stored, choose_evicted
from sandbin.store.keys import KeyFile
from sandbin.store.permalink_format import compose
from sandbin.store.permalinks import Permalinks

DAY_S = 86_400


def save(folder, permalinks, age_s):
    run_id, then = str(uuid.uuid4()), time.time() - age_s
    document = {"version": 1, "id": run_id, "createdAt": then * 1000, "result": {}}
    permalinks.save(run_id, json.dumps(document).encode())
    os.utime(folder / f"{run_id}.json", (then, then))
    return run_id


def test_an_expired_link_is_unreadable_at_once_and_then_swept(tmp_path):
    permalinks = Permalinks(tmp_path, 30 * DAY_S * 1000, 1 << 20)
    old, young = (save(tmp_path, permalinks, days * DAY_S) for days in (31, 29))
    (tmp_path / "notes.json").write_text("the operator's")
    os.utime(tmp_path / "notes.json", (0, 0))
    assert permalinks.load(old) is None
    assert json.loads(permalinks.load(young).document)["id"] == young
    permalinks.sweep()
    assert set(os.listdir(tmp_path)) == {f"{young}.json", "notes.json"}


def test_past_the_cap_the_oldest_go_first(tmp_path):
    permalinks = Permalinks(tmp_path, DAY_S * 1000, 10 * 4096)
    ids = [save(tmp_path, permalinks, age_s) for age_s in range(12)]
    assert permalinks.over_cap
    permalinks.sweep()
    assert [bool(permalinks.load(run_id)) for run_id in ids] == [True] * 9 + [False] * 3
    assert not permalinks.over_cap


def test_a_damaged_permalink_reads_as_none(tmp_path):
    permalinks = Permalinks(tmp_path, DAY_S * 1000, 1 << 20)
    run_id = save(tmp_path, permalinks, 0)
    for damage in (b"", b'{"version":1', b"[]", b"\xff", b'{"version":1,"result":{}}'):
        (tmp_path / f"{run_id}.json").write_bytes(damage)
        assert permalinks.load(run_id) is None


def test_a_torn_line_costs_no_other_key(tmp_path):
    keys = KeyFile(path := tmp_path / "keys.jsonl")
    keys.add("first")
    with path.open("ab") as file:
        file.write(b'{"version": 1, "sha2\xff')
    keys.add("second")
    assert keys.load() == {"first", "second"}
    assert path.stat().st_mode & 0o777 == 0o600


def test_damage_anywhere_in_a_large_permalink_is_seen(tmp_path):
    permalinks, run_id = Permalinks(tmp_path, DAY_S * 1000, 1 << 22), str(uuid.uuid4())
    result = json.dumps({"stdout": "x" * 600_000}).encode()
    permalinks.save(
        run_id, compose(run_id, int(time.time() * 1000), b'{"code":""}', [], [], result)
    )
    whole = (path := tmp_path / f"{run_id}.json").read_bytes()
    assert permalinks.load(run_id).result_json == result
    assert json.loads(whole)["result"] == json.loads(result)
    for at in (0, 100, 300_000, len(whole) - 5):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert permalinks.load(run_id) is None


def test_a_callers_latest_link_is_not_the_first_to_go():
    small = [Stored(n, f"small {n}", 1, n + 2) for n in range(60)]
    large = [Stored(100 + n, f"large {n}", 20, 1) for n in range(3)]
    assert choose_evicted([*small, *large], 78) == [*large[:2], *small[:2]]

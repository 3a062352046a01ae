"""HumanEval (Chen et al., 2021), from the `human-eval` package, through the server."""

import contextlib
import gzip
import importlib.metadata
import json

from bench.support.session import Session
from sandbin.client.load import LoadConnection


def programs(body: str | None = None) -> list[str]:
    """Each problem with its tests, and its reference solution or this body."""
    files = importlib.metadata.files("human-eval") or []
    path = next(file for file in files if file.name == "HumanEval.jsonl.gz")
    with gzip.open(str(path.locate())) as lines:
        problems = [json.loads(line) for line in lines]
    return [
        f"{p['prompt']}{body or p['canonical_solution']}\n{p['test']}\ncheck({p['entry_point']})\n"
        for p in problems
    ]


def humaneval(session: Session) -> None:
    with contextlib.closing(LoadConnection(session.remote)) as connection:
        for measure, body, expected in (
            ("HumanEval reference solutions that end `ok`", None, "ok"),
            ("With `pass` for a body, that end `error`", "    pass\n", "error"),
        ):
            right = 0
            for code in (codes := programs(body)):
                connection.send("POST", "/runs?wait=true", {"language": "python", "code": code})
                right += connection.receive()["result"]["verdict"] == expected
            session.add(measure, f"{right} of {len(codes)}", "", right / 164, 1, least=True)

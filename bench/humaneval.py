"""HumanEval (Chen et al., 2021), from the `human-eval` package, through the server."""

import contextlib
import gzip
import importlib.metadata
import json

from bench.session import Session
from sandbin.client.load import Connection


def _problems() -> list[dict[str, str]]:
    files = importlib.metadata.files("human-eval") or []
    path = next(file for file in files if file.name == "HumanEval.jsonl.gz")
    with gzip.open(str(path.locate())) as lines:
        return [json.loads(line) for line in lines]


def humaneval(session: Session) -> None:
    problems = _problems()
    with contextlib.closing(Connection(session.remote)) as connection:
        for measure, body, expected in (
            ("HumanEval reference solutions that end `ok`", None, "ok"),
            ("With `pass` for a body, that end `error`", "    pass\n", "error"),
        ):
            right = 0
            for problem in problems:
                solution = problem["prompt"] + (body or problem["canonical_solution"])
                code = f"{solution}\n{problem['test']}\ncheck({problem['entry_point']})\n"
                connection.send("POST", "/runs?wait=true", {"language": "python", "code": code})
                right += connection.receive()["result"]["verdict"] == expected
            session.add(measure, f"{right} of {len(problems)}", "", right / 164, 1, least=True)

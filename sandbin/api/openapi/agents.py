"""The OpenAPI entries of agent sessions and connections."""

from sandbin.agents.harnesses import HARNESSES
from sandbin.agents.session.contracts import CONTRACTS, WITH_A_VERDICT
from sandbin.api.openapi.operations import (
    SWITCH,
    TABLE,
    WHOLE,
    describe,
    list_of,
    object_of,
    or_null,
)
from sandbin.api.openapi.schemas import TEXT, ref
from sandbin.model.operations import AGENT_OPERATIONS, JOURNAL_PATH, Operation
from sandbin.model.wire import Json


def _one_of(words: str) -> Json:
    return TEXT | {"enum": words.split()}


_MAYBE = or_null(TEXT)
_FIELDS: dict[str, Json] = {
    **dict.fromkeys(("limit", "after", "columns", "rows", "timeoutMs"), WHOLE),
    **dict.fromkeys(("wait", "force"), SWITCH),
    **dict.fromkeys(("command", "connections"), list_of(TEXT)),
    "harness": TEXT | {"enum": [*HARNESSES]},
    "kind": TEXT | {"enum": [*CONTRACTS]},
    "requires": list_of(TEXT | {"enum": [*WITH_A_VERDICT]}),
    "method": _one_of("merge squash rebase"),
    "encoding": _one_of("utf8 base64"),
    "policy": ref("Policy"),
    "limits": TABLE,
}
_NEEDED = {
    "create": "repository",
    "send": "text",
    "delegate": "kind",
    "approve": "commit",
    "connect": "service secret",
    "rotate": "secret",
}
_FILE = object_of(
    path=TEXT,
    status=_one_of("added modified deleted"),
    oldMode=_MAYBE,
    mode=_MAYBE,
    binary=SWITCH,
    additions=WHOLE,
    deletions=WHOLE,
)
_ANSWERS: dict[str, Json] = {
    **dict.fromkeys(
        ("create", "session", "close", "delegate", "approve", "withdraw", "deliver", "merge"),
        ref("AgentSession"),
    ),
    **dict.fromkeys(("send", "open_terminal", "turn", "cancel"), ref("Turn")),
    **dict.fromkeys(("connect", "rotate", "validate", "revoke"), ref("Connection")),
    "sessions": object_of(sessions=list_of(ref("AgentSessionSummary"))),
    "delete": object_of(deleted=list_of(TEXT)),
    "events": object_of(events=list_of(object_of(cursor=WHOLE, at=WHOLE, type=TEXT)), next=WHOLE),
    "screen": object_of(text=TEXT, next=WHOLE, ended=SWITCH),
    "type": TABLE,
    "change_set": {"allOf": [ref("ChangeSet"), object_of(files=list_of(_FILE))]},
    "harnesses": object_of(
        harnesses=list_of(object_of(name=TEXT, service=_MAYBE)), services=list_of(TEXT)
    ),
    "connections": object_of(connections=list_of(ref("Connection"))),
}
_RESULT = or_null(object_of(status=_one_of("valid failed"), value=or_null(TABLE), message=_MAYBE))
_DETAILS = object_of(
    base=_MAYBE,
    baseCommit=_MAYBE,
    branch=TEXT,
    author=object_of(name=TEXT, email=TEXT),
    requires=_FIELDS["requires"],
    command=or_null(list_of(TEXT)),
    connections=TABLE,
    policy=ref("Policy"),
    limits=TABLE,
    timeoutMs=WHOLE,
    depth=WHOLE,
    result=_RESULT,
    failure=_MAYBE,
    cursor=WHOLE,
    turns=list_of(ref("Turn")),
    changeSets=list_of(ref("ChangeSet")),
    changeSet=_MAYBE,
    children=list_of(
        object_of(
            id=TEXT,
            kind=TEXT,
            changeSet=_MAYBE,
            commit=TEXT,
            result=or_null(object_of(status=_one_of("valid failed"), verdict=_MAYBE, summary=TEXT)),
        )
    ),
    approval=or_null(object_of(commit=TEXT, changeSet=TEXT, at=WHOLE)),
    delivery=or_null(
        object_of(
            commit=TEXT, changeSet=TEXT, status=_one_of("pending delivered failed"), message=_MAYBE
        )
    ),
    pullRequest=or_null(object_of(number=WHOLE, url=TEXT)),
    merge=or_null(
        object_of(
            commit=TEXT,
            method=TEXT,
            status=_one_of("pending merged failed"),
            message=_MAYBE,
            mergeCommit=_MAYBE,
        )
    ),
    gate=object_of(open=SWITCH, obstacles=list_of(TEXT)),
)
SCHEMAS: dict[str, Json] = {
    "AgentSessionSummary": object_of(
        id=TEXT,
        title=_MAYBE,
        status=_one_of("provisioning working idle merged closed failed"),
        harness=TEXT,
        model=_MAYBE,
        repository=TEXT,
        parent=_MAYBE,
        kind=_MAYBE,
        createdAt=WHOLE,
    ),
    "AgentSession": {"allOf": [ref("AgentSessionSummary"), _DETAILS]},
    "Turn": object_of(
        id=WHOLE,
        status=_one_of("queued running capturing completed failed cancelled interrupted"),
        message=_MAYBE,
        cursor=WHOLE,
        terminal=SWITCH,
        changeSet=_MAYBE,
        startedAt=or_null(WHOLE),
        finishedAt=or_null(WHOLE),
    ),
    "ChangeSet": object_of(
        id=TEXT,
        commit=TEXT,
        turn=WHOLE,
        bytes=WHOLE,
        fileCount=WHOLE,
        additions=WHOLE,
        deletions=WHOLE,
        createdAt=WHOLE,
    ),
    "Connection": object_of(
        name=TEXT,
        service=TEXT,
        status=_one_of("valid unchecked invalid revoked"),
        message=_MAYBE,
        checkedAt=WHOLE,
        version=WHOLE,
        versions=list_of(object_of(version=WHOLE, createdAt=WHOLE)),
    ),
}
_KEYED = ("create", "close", "send", "open_terminal", "delegate", "approve", "deliver", "merge")
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat changes nothing, for as long as the session exists",
    "schema": TEXT,
}


def paths() -> Json:
    stream = Operation(
        "GET", JOURNAL_PATH, ("after",), "Follow the journal, an event to a message", 101
    )
    described: Json = {}
    for name, operation in {"stream": stream, **AGENT_OPERATIONS}.items():
        entry = describe(
            "Agents", name, operation, _FIELDS, _NEEDED.get(name, ""), _ANSWERS.get(name)
        )
        entry["parameters"] += [_KEY] if name in _KEYED else []
        described.setdefault(operation.path, {})[operation.method.lower()] = entry
    return described

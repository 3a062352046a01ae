"""Describes every route, with this server's own languages and ceilings."""

from collections.abc import Mapping, Sequence

from sandbin._version import VERSION
from sandbin.api.openapi.derive import ref
from sandbin.api.openapi.operations import operation_paths
from sandbin.api.openapi.schemas import TEXT, schemas
from sandbin.api.router import Routes
from sandbin.model.wire import Json

_ID = {"name": "id", "in": "path", "required": True, "schema": {**TEXT, "format": "uuid"}}
_CALLER: list[Json] = [{}, {"key": []}, {"operator": []}]
_LOGIN: list[Json] = [{}, {"metrics": []}]
_EXAMPLES = {
    "print": {"value": {"language": "python", "code": "print(6 * 7)"}},
    "files": {
        "value": {
            "language": "bash",
            "code": "cp a b",
            "files": [{"path": "a", "content": "text"}],
            "collect": ["b"],
        }
    },
    "cases": {
        "value": {"language": "bash", "code": "cat", "cases": [{"stdin": "1", "expected": "1"}]}
    },
}
_STREAM = """A WebSocket. Each frame is one JSON message: a ServerMessage from the server, and a
ClientMessage to it. Joining mid-run replays everything so far."""


def _answer(meaning: str, schema: str = "Error", **more: object) -> Json:
    content = {"application/json": {"schema": ref(schema)}}
    return {"description": meaning, "content": content, **more}


def _document(meaning: str, *types: str) -> Json:
    return {"description": meaning, "content": {kind: {"schema": TEXT} for kind in types}}


def _operation(name: str, summary: str, answers: Mapping[int, Json], **more: object) -> Json:
    answers = {403: _answer("The Origin or the Host is not allowed"), **answers}
    responses = {str(status): answers[status] for status in sorted(answers)}
    return {"operationId": name, "summary": summary, "responses": responses, **more}


def _in_path(name: str) -> Json:
    return {"name": name, "in": "path", "required": True, "schema": {**TEXT, "minLength": 1}}


def _runs() -> Json:
    retry = {
        "Retry-After": {"description": "Seconds, if rate_limited", "schema": {"type": "integer"}}
    }
    unknown = _answer("Unknown or expired")
    links = {
        name: {"operationId": name, "parameters": {"id": "$response.body#/runId"}}
        for name in ("getRun", "cancelRun", "getPermalink")
    }
    start = _operation(
        "startRun",
        "Start a run",
        {
            200: _answer("With `wait`: the run has ended", "Ended", links=links),
            202: _answer("Accepted", "Accepted", links=links),
            400: _answer("The message names the field and what is allowed", "Refusal"),
            401: _answer("A wrong token, or no issued key where one is required", "Refusal"),
            410: _answer("A repeat, whose run's result is no longer kept"),
            413: _answer("The body is too large", "Refusal"),
            422: _answer("The Idempotency-Key came with another body before", "Refusal"),
            429: _answer("The queue, the key or the quota is full", "Refusal", headers=retry),
            503: _answer("The server is stopping, or its cluster cannot take runs", "Refusal"),
        },
        parameters=[
            {
                "name": "wait",
                "in": "query",
                "description": "Close stdin, and answer when the run ends. Hanging up cancels it",
                "schema": {"type": "boolean"},
                "example": True,
            },
            {
                "name": "Idempotency-Key",
                "in": "header",
                "description": "Of up to 255 characters. A repeat within an hour gets the first run",
                "schema": TEXT,
            },
        ],
        requestBody={
            "required": True,
            "content": {"application/json": {"schema": ref("Run"), "examples": _EXAMPLES}},
        },
        security=_CALLER,
    )
    status = {200: _answer("Its state", "Status"), 404: unknown}
    stream = {
        101: {"description": "The WebSocket is open"},
        400: _answer("The handshake is malformed"),
        426: _answer("The request is no WebSocket handshake"),
    }
    permalink = {200: _answer("The whole run", "Permalink"), 404: unknown}
    paths = {
        "/runs/{id}": {
            "get": _operation("getRun", "See a run's state or result", status),
            "delete": _operation("cancelRun", "Cancel a run, and wait for its end", status),
        },
        "/runs/{id}/stream": {
            "get": _operation(
                "streamRun", "Watch a run and type into it", stream, description=_STREAM
            )
        },
        "/r/{id}/data": {"get": _operation("getPermalink", "Read a permalink", permalink)},
    }
    images = {200: _answer("Their names", "UsableImages"), 503: _answer("No store", "Refusal")}
    summary = "List the images that the caller's runs may name"
    usable = _operation("listUsableImages", summary, images, security=_CALLER)
    return {"/runs": {"post": start}, "/images/_usable": {"get": usable}} | {
        path: {"parameters": [_ID], **methods} for path, methods in paths.items()
    }


def _keys() -> Json:
    wrong_token = _answer("A wrong token", "Refusal")
    link = {"getKey": {"operationId": "getKey", "parameters": {"key": "$response.body#/key"}}}
    issued = {
        201: _answer("The key, which is shown only now", "NewKey", links=link),
        401: wrong_token,
        403: _answer("Keys come from the operator, or the Origin or Host is not allowed"),
        429: _answer("This address has had its keys for the hour", "Refusal"),
        503: _answer("The key could not be stored", "Refusal"),
    }
    known = {200: _answer("Its quota", "Key"), 404: _answer("Unknown")}
    own = {200: _answer("The quota that a run would use", "Quota"), 401: wrong_token}
    return {
        "/keys": {"post": _operation("createKey", "Get a key", issued, security=_CALLER)},
        "/keys/{key}": {
            "get": _operation("getKey", "See a key's quota", known, parameters=[_in_path("key")])
        },
        "/quota": {"get": _operation("getQuota", "See the caller's quota", own, security=_CALLER)},
    }


def _server() -> Json:
    page = _document("The page", "text/html")
    files = _document("The file", "text/css", "text/javascript", "image/svg+xml")
    metrics = {
        "/metrics": ("dashboard", "The dashboard", page),
        "/metrics/data": ("getMetrics", "Counters since the start", _answer("Counters", "Metrics")),
        "/metrics/recent": (
            "getRecent",
            "The last five minutes, and the pool",
            _answer("Steps", "Recent"),
        ),
        "/metrics/prometheus": (
            "getPrometheus",
            "Counters and histograms",
            _document("Samples", "text/plain"),
        ),
    }
    denied = _answer("The user name or password is missing or wrong")
    operations = {
        path: _operation(name, summary, {200: answer, 401: denied}, security=_LOGIN)
        for path, (name, summary, answer) in metrics.items()
    } | {
        "/languages": _operation(
            "getLanguages", "Languages and ceilings", {200: _answer("Both", "Languages")}
        ),
        "/healthz": _operation(
            "getHealth", "Whether the server answers", {200: _answer("It does", "Health")}
        ),
        "/readyz": _operation(
            "getReadiness",
            "Whether a sandbox can start",
            {200: _answer("It can", "Health"), 503: _answer("Why not")},
        ),
        "/openapi.json": _operation(
            "getOpenapi", "This document", {200: _answer("OpenAPI 3.1", "Document")}
        ),
        "/": _operation("playground", "The playground", {200: page}),
        "/console": _operation("console", "The page of agent sessions", {200: page}),
        "/browse": _operation("browse", "The page of workspaces' files and versions", {200: page}),
        "/r/{id}": _operation(
            "replay",
            "A permalink's replay",
            {200: page, 404: _document("Unknown or expired", "text/html")},
            parameters=[_ID],
        ),
        "/static/{name}": _operation(
            "getFile",
            "A file of the pages",
            {200: files, 304: {"description": "Unchanged"}, 404: _answer("Unknown")},
            parameters=[_in_path("name")],
        ),
    }
    return {path: {"get": operation} for path, operation in operations.items()}


def _peers(peers: Mapping[str, Routes]) -> Json:
    """Lists the peers' routes without schemas, which the peers' own projects document."""
    paths: Json = {}
    for peer, routes in peers.items():
        for path, methods in routes.items():
            names = ["id", "part"][: path.count("*")]
            template = path.replace("*", "{%s}") % tuple(names)
            item = paths[template] = {"parameters": [*map(_in_path, names)]}
            for method in methods:
                body = {"content": {"application/json": {"schema": {"type": "object"}}}}
                item[method.lower()] = {
                    "tags": [peer],
                    "summary": f"As {peer} has it",
                    "responses": {"default": {"description": f"{peer}'s answer"}},
                    **({"requestBody": body} if method == "POST" else {}),
                }
    return paths


def describe_api(
    languages: Sequence[str], ceilings: Mapping[str, int], peers: Mapping[str, Routes]
) -> Json:
    return {
        "openapi": "3.1.0",
        "info": {"title": "sandbin", "version": VERSION, "summary": "Runs untrusted code."},
        "servers": [{"url": "."}],
        "paths": _runs() | _keys() | _server() | operation_paths() | _peers(peers),
        "components": {
            "schemas": schemas(languages, ceilings),
            "securitySchemes": {
                "key": {"type": "apiKey", "in": "header", "name": "X-Sandbin-Key"},
                "operator": {"type": "http", "scheme": "bearer"},
                "tenant": {"type": "http", "scheme": "bearer"},
                "metrics": {"type": "http", "scheme": "basic"},
            },
        },
    }

"""Declares each operation of the API once: its route, its fields and the type of its answer.

Validation, the OpenAPI document, and the clients' and the cluster's messages derive from these.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Generic, NamedTuple, Self, TypeVar, get_args

from sandbin.model.images import read_image_name
from sandbin.model.schema import Check, Fields, as_given, between, fields_of, from_json, to_json
from sandbin.model.values import check_object, read_flag, read_variables
from sandbin.model.wire import Json

A = TypeVar("A")

Flag = Annotated[bool, Check(read_flag)]  # also a word, as in a query
Whole = Annotated[int, between(0)]
Environment = Annotated[Mapping[str, str], Check(lambda _, value: read_variables(value))]
ImageReference = Annotated[str, Check(read_image_name, description="An image's name")]
# What these may be depends on the server's settings.
LimitFields = Annotated[Json, Check(as_given)]
Amount = Annotated[int | str, Check(as_given)]  # a number, or text with a unit


class Endpoint(NamedTuple):
    name: str  # in OpenAPI, between nodes, and in stored idempotency keys
    method: str
    path: str
    status: int = 200
    key: str | None = None  # if set, the answer is an object with this one field
    is_keyed: bool = False  # it takes an Idempotency-Key
    is_repeatable: bool = False  # sending it twice does no harm

    @property
    def places(self) -> list[str]:
        """The JSON names of the fields that are part of its path."""
        return [part[1:-1] for part in self.path.split("/") if part.startswith("{")]

    @property
    def has_json_body(self) -> bool:
        """Whether its other fields are in the body. Otherwise they are in the query."""
        return self.method in ("POST", "PATCH")


class Operation(Fields, Generic[A]):
    """A request whose answer has the type `A`. An answer of `bytes` is a file."""

    endpoint = Endpoint("", "", "", 0)

    @classmethod
    def answer_type(cls) -> Any:
        return next(
            arguments[0]
            for kind in cls.__mro__
            for base in vars(kind).get("__orig_bases__", ())
            if (arguments := get_args(base)) and not isinstance(arguments[0], TypeVar)
        )

    @classmethod
    def own_fields(cls) -> list[str]:
        """Returns the JSON names of the fields that are not part of its path."""
        return [key for key in fields_of(cls) if key not in cls.endpoint.places]

    @classmethod
    def from_fields(cls, fields: Json) -> Self:
        """Validates a request. Unknown fields are refused, so that a typo is not ignored."""
        advice = f"; it takes {', '.join(cls.own_fields()) or 'none'}"
        return cls.read_known(
            check_object("the request", fields, (*fields_of(cls), ""), advice=advice)
        )

    def to_fields(self) -> Json:
        return {key: value for key, value in to_json(self).items() if value is not None}

    def parse_answer(self, shaped: Json) -> A:
        key = self.endpoint.key
        answer: A = from_json(self.answer_type(), shaped[key] if key else shaped)
        return answer


def by_name(module: Mapping[str, object]) -> dict[str, type[Operation[Any]]]:
    """Collects the operations that a module declares, except for its WebSockets."""
    kinds = (k for k in module.values() if isinstance(k, type) and issubclass(k, Operation))
    return {kind.endpoint.name: kind for kind in kinds if kind.endpoint.status in range(200, 300)}

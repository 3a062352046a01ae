"""The operations on stored problems. Each docstring is the operation's summary in OpenAPI."""

from typing import Annotated

from sandbin.model.events import Comparison
from sandbin.model.operations import A, Amount, Endpoint, Flag, Operation, by_name
from sandbin.model.operations.runs import Quantity
from sandbin.model.operations.workspaces import Received
from sandbin.model.problems import ProblemInfo, SolutionCheck
from sandbin.model.schema import Check
from sandbin.model.values import read_name

_ONE = "/problems/{name}"


class UploadForProblem(Operation[Received]):
    """Send a package as a zip, in one piece or more"""

    endpoint = Endpoint("upload_for_problem", "PUT", "/problems/_upload")
    upload: str | None = None
    more: Flag = False


class OnProblem(Operation[A]):
    name: Annotated[str, Check(lambda label, value: read_name(value, label).lower())]


class AddProblem(OnProblem[ProblemInfo]):
    """Store an uploaded package as a problem's latest version"""

    endpoint = Endpoint("add_problem", "POST", _ONE, 201)
    upload: str
    time_limit_ms: Amount | None = None
    memory_bytes: Amount | None = None
    compare: Comparison | None = None
    tolerance: Quantity | None = None
    binary: Annotated[bool, Check(description="Keep the tests byte for byte")] = False
    public: bool | None = None


class ListProblems(Operation[list[ProblemInfo]]):
    """List problems"""

    endpoint = Endpoint("list_problems", "GET", "/problems", key="problems")


class GetProblem(OnProblem[ProblemInfo]):
    """See a problem"""

    endpoint = Endpoint("get_problem", "GET", _ONE)
    version: str | None = None


class UpdateProblem(OnProblem[ProblemInfo]):
    """Open a problem to anyone's submissions, or close it"""

    endpoint = Endpoint("update_problem", "PATCH", _ONE)
    public: bool


class RemoveProblem(OnProblem[str]):
    """Erase a problem, with all its versions"""

    endpoint = Endpoint("remove_problem", "DELETE", _ONE, key="removed")


class VerifySolution(OnProblem[SolutionCheck]):
    """Run one of the package's own solutions"""

    endpoint = Endpoint("verify_solution", "POST", f"{_ONE}/verify")
    solution: str
    version: str | None = None


PROBLEM_OPERATIONS = by_name(globals())

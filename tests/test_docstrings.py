"""The public API is documented, and its typed keywords match what is accepted at run time."""

import ast
import inspect
import itertools
import textwrap

import pytest

import sandbin
from sandbin import _settings
from sandbin.client.agents.asynchronous import AgentOptions
from sandbin.client.workspaces.arguments import CommandOptions, WorkspaceOptions
from sandbin.model.limits import LimitOptions, Limits
from sandbin.submission.options import CaseOptions, CheckerOptions, FileOptions, RunOptions

EXPORTED = [getattr(sandbin, name) for name in sandbin.__all__]
OPTIONS = [
    AgentOptions,
    CaseOptions,
    CheckerOptions,
    CommandOptions,
    FileOptions,
    LimitOptions,
    RunOptions,
    WorkspaceOptions,
    _settings.RunnerKeywords,
    _settings.WorkspacesKeywords,
]
DOCUMENTED = [item for item in EXPORTED if inspect.isclass(item) or inspect.isfunction(item)]


def is_string(node):
    return isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str)


def undocumented(item):
    """Read the source as an editor does: a dataclass makes up a `__doc__` if it has none."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(item))).body[0]
    missing = [] if ast.get_docstring(definition) else [item.__name__]
    if inspect.isclass(item):
        missing += [
            node.target.id
            for node, following in itertools.pairwise([*definition.body, None])
            if isinstance(node, ast.AnnAssign) and not is_string(following)
        ]
        missing += [
            name
            for name, member in inspect.getmembers(item)
            if (inspect.isfunction(member) or isinstance(member, property)) and not member.__doc__
        ]
    return [name for name in missing if not name.startswith("_")]


@pytest.mark.parametrize("item", DOCUMENTED + OPTIONS, ids=lambda item: item.__name__)
def test_public_names_have_docstrings(item):
    assert undocumented(item) == []


def test_missing_docstrings_are_found():
    class Example:
        bare: int
        described: int
        """A field."""

        def method(self): ...

    assert undocumented(Example) == ["Example", "bare", "method"]


def test_typed_settings_are_those_that_are_accepted():
    runner = set(_settings.RunnerKeywords.__annotations__)
    workspaces = set(_settings.WorkspacesKeywords.__annotations__)
    assert runner == set(_settings.ENGINE_NAMES)
    assert workspaces == set(_settings.WORKSPACE_NAMES) - {"data_dir"}
    assert workspaces <= _settings.FIELDS.keys()


def test_typed_limits_are_those_that_are_accepted():
    assert set(LimitOptions.__annotations__) == set(Limits._fields)

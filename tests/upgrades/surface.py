"""Prints, a line each, all that a program may rely on in whichever sandbin it imports."""

import argparse
import contextlib
import dataclasses
import inspect
from unittest import mock

import sandbin
from sandbin._settings import FIELDS
from sandbin.cli import main


def parameters(label, function):
    with contextlib.suppress(ValueError):  # a built-in has no signature
        for place, parameter in enumerate(inspect.signature(function).parameters.values()):
            name = f"{label}({parameter.name})"
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                yield f"{label} takes an argument in place {place}"
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                yield f"{name} is in place {place}"
            if parameter.kind is parameter.VAR_KEYWORD:
                yield from (f"{label}({key})" for key in option_names(parameter))
            elif parameter.kind is not parameter.POSITIONAL_ONLY:
                yield name
            if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
                yield f"{name} is required"


def option_names(parameter):
    """The keys of `**options: Unpack[SomeTypedDict]`."""
    (options,) = getattr(parameter.annotation, "__args__", None) or [None]
    return getattr(options, "__annotations__", ())


def names():
    for name in sandbin.__all__:
        yield name
        if not callable(value := getattr(sandbin, name)) or not hasattr(value, "__qualname__"):
            continue
        yield from parameters(name, value)
        if inspect.isclass(value):
            yield from (
                f"{name} is a {base.__name__}"
                for base in value.__mro__
                if base.__name__ in (*sandbin.__all__, "ValueError", "Exception")
            )
            fields = (
                [f.name for f in dataclasses.fields(value)]
                if dataclasses.is_dataclass(value)
                else []
            )
            for member in {*dir(value), *fields}:
                if not member.startswith("_") or member in (
                    "__enter__",
                    "__aenter__",
                    "__iter__",
                    "__aiter__",
                ):
                    yield f"{name}.{member}"
                    if inspect.isfunction(method := getattr(value, member, None)):
                        yield from parameters(f"{name}.{member}", method)


def flags(label, parser):
    yield label
    for action in parser._actions:
        yield from (f"{label} {flag}" for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for name, below in action.choices.items():
                yield from flags(f"{label} {name}", below)
        else:
            yield from (f"{label} {action.dest}={choice}" for choice in action.choices or ())


def commands():
    for command in main._COMMANDS:
        with (
            mock.patch.object(
                main._Parser, "parse_known_args", autospec=True, side_effect=SystemExit
            ) as parse,
            contextlib.suppress(SystemExit),
        ):
            main.main([command])
        yield from flags("sandbin", parse.call_args.args[0])


if __name__ == "__main__":
    print(*sorted({*names(), *commands(), *(f"setting {name}" for name in FIELDS)}), sep="\n")

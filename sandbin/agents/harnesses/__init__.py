"""Harnesses: one thin adapter for each coding CLI.

Each turns off its CLI's own sandbox, which cannot run nested inside sandbin's.
"""

from sandbin.agents.harnesses.base import Harness
from sandbin.agents.harnesses.claude import ClaudeCode
from sandbin.agents.harnesses.codex import Codex
from sandbin.agents.harnesses.command import AnyCommand
from sandbin.agents.harnesses.gemini import Gemini

HARNESSES: dict[str, type[Harness]] = {
    "codex": Codex,
    "claude": ClaudeCode,
    "gemini": Gemini,
    "command": AnyCommand,
}

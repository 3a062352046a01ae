"""Thin adapters, one for each CLI. Each turns its CLI's own sandbox off, since that cannot nest."""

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

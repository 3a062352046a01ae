"""sandbin keys create | status"""

import argparse
import sys
import time

from sandbin._errors import BadRequest
from sandbin.cli.options import add_server, open_remote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["create", "status"])
    parser.add_argument(
        "named_key", nargs="?", metavar="KEY", help="for status; or -k, SANDBIN_KEY"
    )
    add_server(parser, default="http://127.0.0.1:8080")


def execute(arguments: argparse.Namespace) -> int:
    remote = open_remote(arguments)
    if arguments.action == "create":
        issued = remote.call("POST", "keys")
        print(issued["key"])
        allowed = issued["requestsPerHour"] or "unlimited"
        print(f"sandbin: {allowed} runs an hour; give it as -k or SANDBIN_KEY", file=sys.stderr)
        return 0
    if not (key := arguments.named_key or arguments.key):
        raise BadRequest("name the key, or set SANDBIN_KEY")
    status = remote.call("GET", "keys", key.strip())
    if status["requestsPerHour"] is None:
        print(f"{status['used']} runs used this hour; there is no quota")
    else:
        resets = time.strftime("%H:%M", time.localtime(status["resetAt"] / 1000))
        used = f"{status['used']} of {status['requestsPerHour']} runs used"
        print(f"{used}, {status['remaining']} remaining; resets at {resets}")
    return 0

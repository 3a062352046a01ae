"""sandbin keys create | status"""

import argparse
import sys
import time

from sandbin.cli.support.options import add_server, open_client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["create", "status"])
    parser.add_argument(
        "named_key",
        nargs="?",
        metavar="KEY",
        help="for status; or -k, SANDBIN_KEY; with none, this address",
    )
    add_server(parser, default="http://127.0.0.1:8080")


def execute(arguments: argparse.Namespace) -> int:
    with open_client(arguments) as client:
        if arguments.action == "create":
            print(key := client.create_key())
            allowed = client.quota(key).per_hour or "unlimited"
            print(f"sandbin: {allowed} runs an hour; give it as -k or SANDBIN_KEY", file=sys.stderr)
            return 0
        quota = client.quota((arguments.named_key or arguments.key or "").strip())
    if quota.per_hour is None:
        print(f"{quota.used} runs used this hour; there is no quota")
    else:
        resets = time.strftime("%H:%M", time.localtime(quota.reset_at_ms / 1000))
        used = f"{quota.used} of {quota.per_hour} runs used"
        print(f"{used}, {quota.remaining} remaining; resets at {resets}")
    return 0

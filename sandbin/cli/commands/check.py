"""sandbin check"""

import argparse

from sandbin.cli.support.options import STORE_NAMES, add_settings, read_settings
from sandbin.cli.support.progress import progress
from sandbin.store.backup import summarize
from sandbin.workspace.checking import Damage, find_damage
from sandbin.workspace.threads import with_clear_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It changes nothing, and a server may be running. It exits with 1 on damage."
    add_settings(parser, STORE_NAMES)


def execute(arguments: argparse.Namespace) -> int:
    settings, found = read_settings(arguments), list[Damage]()
    try:
        with progress("checking") as show:
            with_clear_errors(lambda: found.extend(find_damage(settings, show)))
    finally:  # print what was found, even if damage made the check fail
        for damage in found:
            print(f"{damage.what}\n  to mend it: {damage.remedy}")
    print(
        f"damaged items: {len(found)}" if found else f"nothing is damaged ({summarize(settings)})"
    )
    return 1 if found else 0

"""Says where a session's repository is: on GitHub, at another address, or in an uploaded bundle."""

from sandbin.model.wire import Json

GITHUB_HOST = "github.com"
BUNDLE_FILE = "repo.bundle"
BUNDLE_URL = f"/work/{BUNDLE_FILE}"  # in the trusted clone's sandbox


def is_on_github(state: Json) -> bool:
    return not state.get("url")


def url_of(state: Json) -> str:
    return state.get("url") or f"https://{GITHUB_HOST}/{state['repository']}.git"


def former_urls(state: Json) -> dict[str, str]:
    """Returns variables that send git from a renamed repository's old addresses to the new one."""
    variables = {}
    for index, name in enumerate(state.get("formerNames", ())):
        variables["GIT_CONFIG_COUNT"] = str(index + 1)
        variables[f"GIT_CONFIG_KEY_{index}"] = f"url.{url_of(state)}.insteadOf"
        variables[f"GIT_CONFIG_VALUE_{index}"] = url_of({"repository": name})
    return variables

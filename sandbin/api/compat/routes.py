"""The table of the peers' routes."""

import functools
from collections.abc import Callable

from sandbin.api.compat.context import CompatContext
from sandbin.api.compat.judge0.info import Info, is_judge0_client
from sandbin.api.compat.judge0.submissions import Submissions
from sandbin.api.compat.piston.connect import connect
from sandbin.api.compat.piston.execute import Piston
from sandbin.api.compat.sandbox_fusion import SandboxFusion
from sandbin.api.router import Route, Routes
from sandbin.http.messages import Request
from sandbin.http.server import HandlerResult

JUDGE0_PREFIX = "/judge0"


def peer_routes(context: CompatContext) -> dict[str, Routes]:
    """Returns each peer's routes. Judge0's are also under a prefix, where none clash with ours."""
    piston, info, fusion = Piston(context), Info(context), SandboxFusion(context)
    submissions = Submissions(context, info.by_id)
    judge0: Routes = {
        "/submissions": {"POST": submissions.create},
        "/submissions/batch": {"POST": submissions.create_batch, "GET": submissions.show_batch},
        "/submissions/*": {"GET": submissions.show, "DELETE": submissions.delete},
        "/languages/*": {"GET": info.language},
        "/statuses": {"GET": info.statuses},
        "/about": {"GET": info.about},
        "/version": {"GET": info.version},
        "/authenticate": {"POST": info.authenticate},
        "/authorize": {"POST": info.authenticate},
        "/config_info": {"GET": info.config},
    }
    prefixed: Routes = judge0 | {"/languages": {"GET": info.languages}}
    return {
        "Piston": {
            "/api/v2/runtimes": {"GET": piston.runtimes},
            "/api/v2/execute": {"POST": Route(piston.execute, cancel_on_hang_up=True)},
            "/api/v2/connect": {"GET": functools.partial(connect, piston)},
        },
        "Judge0": judge0 | {JUDGE0_PREFIX + path: methods for path, methods in prefixed.items()},
        "SandboxFusion": {
            "/run_code": {"POST": Route(fusion.run_code, cancel_on_hang_up=True)},
            "/v1/ping": {"GET": fusion.ping},
        },
    }


def shared_languages_route(
    own: Callable[[Request], HandlerResult], peers: dict[str, Routes]
) -> Callable[[Request], HandlerResult]:
    """Returns the handler of /languages, which Judge0's clients and ours both ask for."""
    judge0 = peers["Judge0"][f"{JUDGE0_PREFIX}/languages"]["GET"]
    return lambda request: (judge0 if is_judge0_client(request) else own)(request)

"""The older code interpreter, which calls https://49999-ID.DOMAIN whatever E2B_SANDBOX_URL says."""

import json
import socket
from importlib.metadata import version

from e2b_code_interpreter import Sandbox

names, resolve = set(), socket.getaddrinfo


def wildcard_record(host, *rest, **options):
    if not f".{host}".endswith(".sandbin.localhost"):
        raise socket.gaierror(f"{host} is not the test's server")
    names.add(host)
    return resolve("127.0.0.1", *rest, **options)


socket.getaddrinfo = wildcard_record

with Sandbox.create() as sandbox:
    sandbox.files.write("n", "41")
    sandbox.run_code("n = int(open('n').read())")
    watch = sandbox.files.watch_dir(".")
    sandbox.commands.run("mkdir made")
    events = [[event.type.value, event.name] for event in watch.get_new_events()]
    [figure] = sandbox.run_code("import matplotlib.pyplot as p; p.plot([n]); p.show()").results
    context = sandbox.create_code_context()
    sandbox.pause()
    again = Sandbox.connect(sandbox.sandbox_id)
    seen = {
        "versions": [version("e2b"), version("e2b-code-interpreter")],
        "value": again.run_code("n + 1").text,
        "inAnotherContext": again.run_code("n", context=context).error.name,
        "command": again.commands.run("cat n").stdout,
        "events": events,
        "formats": [name for name in figure.formats() if name == "png"],
        "names": sorted(name.replace(sandbox.sandbox_id, "ID") for name in names),
    }
print(json.dumps(seen | {"running": sandbox.is_running()}))

"""An agent uses a package that smolagents installs for it, from the index that the argument names."""

import json
import sys
import threading
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from smolagents import ChatMessage, CodeAgent, Model

STEPS = [
    "import doubling\ntotal = doubling.double(start)\nprint('total is', total)",
    "1 / 0",
    "open('total', 'w').write(str(total))\nfinal_answer({'total': total})",
]
WHEEL = {
    "doubling.py": "def double(n): return 2 * n",
    "doubling-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: doubling\nVersion: 1\n",
    "doubling-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    "doubling-1.dist-info/RECORD": "",
}


class Scripted(Model):
    def generate(self, messages, **options):
        return ChatMessage(role="assistant", content=f"<code>\n{STEPS.pop(0)}\n</code>")


Path("simple/doubling").mkdir(parents=True)
with zipfile.ZipFile("simple/doubling/doubling-1-py3-none-any.whl", "w") as wheel:
    for name, text in WHEEL.items():
        wheel.writestr(name, text)
index = HTTPServer(("127.0.0.1", 8000), SimpleHTTPRequestHandler)
threading.Thread(target=index.serve_forever, daemon=True).start()

pip = {"PIP_INDEX_URL": f"http://{sys.argv[1]}/simple", "PIP_TRUSTED_HOST": sys.argv[1]}
with CodeAgent(
    tools=[],
    model=Scripted(),
    additional_authorized_imports=["doubling"],
    executor_type="e2b",
    executor_kwargs={"envs": pip},
    max_steps=len(STEPS),
) as agent:
    answer = agent.run("Double it", additional_args={"start": 21})
    sandbox = agent.python_executor.sandbox
    total = sandbox.files.read("total")
_, first, second, _ = agent.memory.steps
seen = {"answer": answer, "total": total, "output": first.observations, "error": str(second.error)}
print(json.dumps(seen | {"running": sandbox.is_running()}))

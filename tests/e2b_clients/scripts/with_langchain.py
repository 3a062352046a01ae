"""A deep agent writes a script, mends it and runs it, with each of its tools for files."""

import json

from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_e2b import E2BSandbox

FOLDER = "/home/user/project"
SCRIPT = f"{FOLDER}/total.py"
CALLS = {
    "write_file": {"file_path": SCRIPT, "content": "print(40 - 2)\n"},
    "edit_file": {"file_path": SCRIPT, "old_string": "-", "new_string": "+"},
    "read_file": {"file_path": SCRIPT},
    "ls": {"path": FOLDER},
    "glob": {"pattern": "**/*.py", "path": FOLDER},
    "grep": {"pattern": "40 + 2", "path": FOLDER},
    "execute": {"command": "python3 project/total.py | tee total; exit 3"},
}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


steps = [AIMessage("", tool_calls=[{"name": k, "args": v, "id": k}]) for k, v in CALLS.items()]
with Sandbox.create() as sandbox:
    model = Scripted(messages=iter([*steps, "mended"]))
    agent = create_deep_agent(model=model, backend=E2BSandbox(sandbox=sandbox))
    messages = agent.invoke({"messages": "Work out the total"})["messages"]
    seen = {
        "answer": messages[-1].text,
        "outputs": {it.name: it.text for it in messages if it.type == "tool"},
        "files": [sandbox.files.read(SCRIPT), sandbox.files.read("total")],
    }
print(json.dumps(seen))

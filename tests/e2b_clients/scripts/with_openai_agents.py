"""An agent mends a script. Its session is then closed, and resumed in a new sandbox."""

import asyncio
import json
from pathlib import Path

from agents import RunConfig, Runner
from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from e2b import AsyncSandbox
from openai.types.responses import ResponseCustomToolCall

PATCH = """*** Begin Patch
*** Update File: total.py
@@
-print(40 - 2)
+print(40 + 2)
*** End Patch
"""
# The SDK types this into a shell, and waits 10 s unless that shell ends.
IN_A_TERMINAL = "python3 total.py > total; tty; kill -KILL $PPID"
STEPS = [
    function_call("exec_command", {"cmd": "python3 total.py"}, call_id="1"),
    ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", input=PATCH, call_id="2"),
    function_call("exec_command", {"cmd": IN_A_TERMINAL, "tty": True}, call_id="3"),
    assistant_message("mended"),
]


async def main():
    client = E2BSandboxClient()
    session = await client.create(
        manifest=Manifest(entries={"total.py": File(content=b"print(40 - 2)\n")}),
        snapshot=LocalSnapshotSpec(base_path=Path.home() / "snapshots"),
        options=E2BSandboxClientOptions(sandbox_type="e2b"),
    )
    agent = SandboxAgent(name="mender", model=ScriptedModel([step] for step in STEPS))
    async with session:
        config = RunConfig(sandbox=SandboxRunConfig(session=session), tracing_disabled=True)
        result = await Runner.run(agent, "Mend total.py", run_config=config)
        sandbox = await AsyncSandbox.connect(session.state.sandbox_id)
        total = await sandbox.files.read("/workspace/total")
    running = await sandbox.is_running()
    async with await client.resume(session.state) as resumed:
        script = (await resumed.read(Path("total.py"))).read().decode()
    return {
        "answer": result.final_output,
        "outputs": [it.output for it in result.new_items if it.type == "tool_call_output_item"],
        "total": total,
        "running": running,
        "resumed": script,
    }


print(json.dumps(asyncio.run(main())))

"""The provider for Inspect AI: Inspect's own checks, its contract, and whole evals.

An eval could download a tokenizer or a tool, so each runs in a process that has no network. The
other tests call only the provider.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import anyio
import pytest
from inspect_ai.log import read_eval_log
from inspect_ai.util import (
    ComposeConfig,
    OutputLimitExceededError,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox import self_check

import sandbin
from sandbin.integrations.inspect_ai import SandbinEnvironment, resources
from tests.images.making import busybox_entries, debian_tar, entry, folder, layer, layout
from tests.images.registries import push, registry
from tests.support.evidence import eventually, named, unique_name
from tests.support.servers import FEW_LANGUAGES, Server
from tests.test_manual import CODE_BLOCK, ROOT

pytestmark = pytest.mark.needs("root", "busybox", "mmdebstrap", "unshare")

OFFLINE = ["unshare", "--net", sys.executable]
MIB = 1 << 20
DOCKERFILE = """\
FROM debian
USER root
COPY note /note
RUN useradd --create-home app
USER app
WORKDIR /home/app
"""


@pytest.fixture(scope="module")
def busybox(tmp_path_factory):
    """An OCI layout whose user is not root."""
    home = folder("home"), folder("home/app", uid=1234, gid=1235)
    path = tmp_path_factory.mktemp("busybox") / "layout"
    return layout(path, layer(*busybox_entries(), *home), User="app", WorkingDir="/home/app")


def debian(path):
    """The same for Debian. It gets a `ps`, without which the checks of timeouts see nothing."""
    ps = entry("usr/local/bin/ps", Path(shutil.which("busybox")).read_bytes(), mode=0o755)
    layers = debian_tar().read_bytes(), layer(ps, folder("site", uid=33, gid=33))
    return layout(path, *layers, compression="", User="www-data", WorkingDir="/site")


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data-home") / "sandbin-inspect"


@pytest.fixture(scope="module", autouse=True)
def store(data_dir, busybox):
    """A second view of the data folder that the provider uses by default."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(data_dir.parent))
        patch.setenv("SANDBIN_LANGUAGES", f"{FEW_LANGUAGES},c.enabled=no")
        with sandbin.Workspaces(data_dir) as workspaces:
            workspaces.images.import_(busybox, "busybox")
            workspaces.images.import_(scratch := debian(data_dir.parent / "layout"), "debian")
            shutil.rmtree(scratch)
            yield workspaces


def leftovers(workspaces):
    built = [it.name for it in workspaces.images.list() if "sandbin-inspect" in it.name]
    return [it.name for it in workspaces.list()] + built


@pytest.fixture(autouse=True)
def nothing_is_left(store):
    yield
    assert leftovers(store) == []


@pytest.fixture
def dockerfile(tmp_path):
    (context := tmp_path / "task").mkdir()
    (context / "note").write_text("built\n")
    (context / "Dockerfile").write_text(DOCKERFILE)
    return context / "Dockerfile"


@contextlib.asynccontextmanager
async def task(config, cleanup=True):
    await SandbinEnvironment.task_init("test", config)
    try:
        yield
    finally:
        await SandbinEnvironment.task_cleanup("test", config, cleanup)


@contextlib.asynccontextmanager
async def sample(config):
    environments = await SandbinEnvironment.sample_init("test", config, {})
    try:
        yield environments
    finally:
        await SandbinEnvironment.sample_cleanup("test", config, environments, False)


@contextlib.asynccontextmanager
async def sandbox(config):
    async with task(config), sample(config) as environments:
        yield environments["default"]


def compose(**keys):
    return ComposeConfig(services={"default": {"image": "busybox", "network_mode": "none"} | keys})


async def sh(environment, script, **options):
    result = await environment.exec(["sh", "-c", script], **options)
    assert result.success, result
    return result.stdout


async def failed_checks(config, names=self_check.__all__):
    """Runs each check in a sample of its own, and several at once, since some only wait."""
    slots, failures = asyncio.Semaphore(8), set()

    async def check(name):
        async with slots, sample(config) as environments:
            try:
                await getattr(self_check, name)(environments["default"])
            except Exception:
                traceback.print_exc()
                failures.add(name)

    assert len(self_check.__all__) > 40
    async with task(config):
        await asyncio.gather(*map(check, sorted(names, key=lambda name: "timeout" not in name)))
    return failures


async def test_every_check_passes_on_an_image():
    assert await failed_checks("debian") == set()


async def test_every_check_passes_on_a_dockerfile(dockerfile):
    assert await failed_checks(str(dockerfile)) == set()


async def test_every_check_passes_as_a_tenant_of_a_server(tmp_path, data_dir, monkeypatch):
    with (
        Server(
            tmp_path, "--data-dir", data_dir, env={"SANDBIN_TOKEN": "the-operators-token"}
        ) as server,
        sandbin.Client(server.url, token="the-operators-token") as operator,
        sandbin.Client(server.url, token=(token := operator.workspaces.issue_token("a"))) as tenant,
    ):
        operator.images.update("debian", shared=True)
        monkeypatch.setenv("SANDBIN_SERVER", server.url)
        monkeypatch.setenv("SANDBIN_TOKEN", token)
        async with sandbox("debian") as environment:
            assert leftovers(tenant.workspaces) == [environment.workspace]
        assert await failed_checks("debian") == set()
        assert leftovers(tenant.workspaces) == []


async def test_root_fails_only_the_checks_that_expect_a_mode_to_stop_it():
    quick = [name for name in self_check.__all__ if not re.search("timeout|large", name)]
    assert await failed_checks(compose(image="debian", user="root"), quick) == {
        "test_read_file_not_allowed",
        "test_write_text_file_without_permissions",
        "test_write_binary_file_without_permissions",
    }


@pytest.mark.needs("docker-registry", "skopeo")
async def test_an_image_is_pulled_only_if_it_is_missing(tmp_path, busybox, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with registry(tmp_path, tmp_path / "storage") as address:
        push(busybox, name := f"{address}/task:1")
        async with sandbox(name) as environment:
            assert await sh(environment, "whoami; pwd") == "app\n/home/app\n"
    async with sandbox(name) as environment:
        assert await sh(environment, "whoami") == "app\n"


async def test_without_a_config_there_is_the_hosts_software_and_one_user():
    async with sandbox(None) as environment:
        await environment.write_file("main.py", "import os; print(os.getcwd())")
        assert (await environment.exec(["python3", "main.py"])).stdout == "/work\n"
        with pytest.raises(SandboxUserUnsupportedError, match="only a sandbox on an image"):
            await environment.exec(["true"], user="root")


async def test_a_compose_file_describes_each_service(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED_ON", "outer")
    (tmp_path / "part").mkdir()
    (tmp_path / "part/other.Dockerfile").write_text("FROM busybox\nENV KIND=built")
    (path := tmp_path / "compose.yaml").write_text("""
services:
  other:
    build: {context: part, dockerfile: other.Dockerfile}
    network_mode: none
  main:
    x-default: true
    image: busybox
    command: tail -f /dev/null
    init: true
    environment: [A=one=1, B=two, PASSED_ON, NEVER_SET]
    working_dir: /new/folder
    user: root
    mem_limit: 64m
    cpus: 1.5
    network_mode: none
""")
    async with task(str(path)), sample(str(path)) as environments:
        assert list(environments) == ["main", "other"]
        main, other = environments.values()
        script = "echo $A $B $PASSED_ON ${NEVER_SET-unset} $(whoami) $PWD"
        assert await sh(main, script, env={"B": "2"}) == "one=1 2 outer unset root /new/folder\n"
        assert await sh(other, "echo $KIND; test ! -e /new") == "built\n"
        greedy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=100M", "count=1"]
        assert [(await it.exec(greedy)).returncode for it in (main, other)] == [137, 0]
        assert await sh(main, "echo alive") == "alive\n"


@pytest.mark.parametrize(
    ("config", "policy"),
    [("busybox", "deny-all"), (compose(), "deny-all"), (compose(network_mode=None), "allow-all")],
)
async def test_only_a_compose_file_gives_a_network(config, policy):
    async with sandbox(config) as environment:
        assert (await environment.session.info()).policy == policy


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (compose(volumes=["a:/b"], ports=[80]), "services.default.ports, services.default.volumes"),
        (compose(command="httpd -f"), "services.default.command is 'httpd -f'"),
        (compose(network_mode="host"), "network_mode is 'host'"),
        (compose(image="${SAMPLE_METADATA_IMAGE}"), "image has ${SAMPLE_METADATA_IMAGE}"),
        (compose(image=None), "needs an image or a build"),
        (compose(build={"pull": True}), "services.default.build.pull"),
        (ComposeConfig(services={}, networks={"inner": {}}), "does not support networks"),
        (ComposeConfig(services={"a": {"image": "busybox"}}), "no service is the default"),
        (
            ComposeConfig(services={name: {"image": "busybox"} for name in ("default", "db")}),
            "cannot reach each other",
        ),
        ("missing/Dockerfile", "missing/Dockerfile"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(config, words):
    with pytest.raises(sandbin.BadRequest, match=re.escape(words)):
        await SandbinEnvironment.task_init("test", config)


async def test_a_failed_build_shows_its_output_and_spares_other_tasks(tmp_path):
    (path := tmp_path / "Dockerfile").write_text("FROM busybox\nRUN echo $((6 * 7))th; false")
    async with sandbox("busybox") as environment:
        with pytest.raises(sandbin.Conflict, match="42th"):
            await SandbinEnvironment.task_init("test", str(path))
        assert await sh(environment, "echo alive") == "alive\n"


async def test_a_sandbox_that_cannot_open_leaves_no_workspace(store):
    async with task(config := compose(mem_limit="plenty")):
        with pytest.raises(sandbin.BadRequest, match="plenty"):
            await SandbinEnvironment.sample_init("test", config, {})
        assert store.list() == []


async def test_long_output_keeps_its_end():
    async with sandbox("busybox") as environment:
        assert len(await sh(environment, f"yes | head -c {10 * MIB}")) == 10 * MIB
        output = await sh(environment, f"echo first; yes | head -c {12 * MIB}; echo last")
        assert 9 * MIB < len(output) <= 10 * MIB
        assert output.endswith("y\nlast\n") and "first" not in output


async def test_a_small_sandbox_runs_many_commands_and_reports_lost_output():
    async with sandbox(compose(mem_limit="64m")) as environment:
        outputs = await asyncio.gather(*(sh(environment, f"echo {n}") for n in range(100)))
        assert outputs == [f"{n}\n" for n in range(100)]
        with pytest.raises(OutputLimitExceededError, match=r"2\.5 MiB"):
            await sh(environment, f"yes | head -c {3 * MIB}")


async def test_failures_have_the_types_that_inspect_expects():
    async with sandbox("busybox") as environment:
        assert (await environment.exec(["no-such-program"])).returncode == 127
        assert not (await environment.exec(["true"], cwd="missing")).success
        assert not (await environment.exec(["echo", "x" * MIB])).success
        assert (await environment.exec(["true"], input=bytes(20 * MIB))).success  # it reads none
        with pytest.raises(SandboxTimeoutError) as timed_out:
            await sh(environment, "echo so far; sleep 60", timeout=1)
        assert (timed_out.value.reason, timed_out.value.truncated_output) == ("command", "so far\n")
        with pytest.raises(ValueError, match="embedded null byte"):
            await environment.exec(["echo", "a\0b"])
        with pytest.raises(SandboxUserUnsupportedError, match="nobody-here"):
            await environment.read_file("/etc/passwd", user="nobody-here")
        with pytest.raises(NotADirectoryError):
            await environment.write_file("/etc/passwd/below", "")
        with pytest.raises(UnicodeDecodeError):
            await environment.read_file("/bin/busybox")


async def test_a_sandbox_that_has_ended_is_unavailable():
    async with sandbox(None) as environment:
        running = asyncio.create_task(sh(environment, sleep_as(name := unique_name())))
        await asyncio.to_thread(eventually, lambda: named(name))
        await environment.session.discard()
        for call in (running, environment.exec(["true"]), environment.read_file("file")):
            with pytest.raises(SandboxUnavailableError):
                await call


def sleep_as(name):
    """A script that the host can find by its process's name."""
    return f"ln -s /bin/sleep /tmp/{name}; exec /tmp/{name} 300"


async def test_cancelling_a_command_ends_its_process():
    async with sandbox(None) as environment:
        async with anyio.create_task_group() as group:
            group.start_soon(sh, environment, sleep_as(name := unique_name()))
            await asyncio.to_thread(eventually, lambda: named(name))
            group.cancel_scope.cancel()
        assert not named(name)


async def test_a_sample_that_is_cancelled_as_it_starts_leaves_no_workspace(store):
    async with task("busybox"):
        for delay_ms in (0, 1, 2, 4, 8, 16, 32, 64):
            with anyio.move_on_after(delay_ms / 1000):
                async with sample("busybox"):
                    await anyio.sleep_forever()
            assert store.list() == []


async def test_a_build_that_is_cancelled_is_stopped(tmp_path):
    script = f"echo -n {(name := unique_name())} > /proc/self/comm; sleep 300; true"
    (path := tmp_path / "Dockerfile").write_text(f"FROM debian\nRUN {script}")
    async with task("busybox"):  # which keeps the engine open
        async with anyio.create_task_group() as group:
            group.start_soon(SandbinEnvironment.task_init, "test", str(path))
            await asyncio.to_thread(eventually, lambda: named(name))
            group.cancel_scope.cancel()
        assert await asyncio.to_thread(eventually, lambda: not named(name))


async def test_a_session_is_renewed_while_its_sample_runs(monkeypatch):
    monkeypatch.setattr(resources, "_RENEW_S", 0.05)
    async with sandbox(None) as environment, asyncio.timeout(30):
        first = (await environment.session.info()).expires_at
        while (latest := (await environment.session.info()).expires_at) == first:
            await asyncio.sleep(0.02)
        assert latest > first


async def test_kept_workspaces_are_removed_by_the_cleanup_command(store, capsys):
    async with task("busybox", cleanup=False):
        environment = (await SandbinEnvironment.sample_init("test", "busybox", {}))["default"]
        await environment.write_file("note", "kept")
    assert environment.workspace in capsys.readouterr().out
    assert store.get(environment.workspace).run_command("cat", ["/home/app/note"]).stdout == "kept"

    store.create("mine")
    with pytest.raises(sandbin.NotFound):
        await SandbinEnvironment.cli_cleanup("mine")
    async with sandbox("busybox") as running:
        await SandbinEnvironment.cli_cleanup(None)
        assert {it.name for it in store.list()} == {"mine", running.workspace}
    store.delete("mine")


TASK = """
import json, os
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, python, text_editor

def reply(messages, *_):
    calls = json.loads(os.environ["CALLS"])[sum(it.role == "tool" for it in messages):]
    output = ModelOutput.for_tool_call("mock", *calls[0]) if calls else ModelOutput.from_content("mock", "done")
    output.usage = ModelUsage()  # or Inspect would fetch a tokenizer to count with
    return output

@task
def example():
    return Task(
        [Sample("Go.", files={"given": f"sample {n}"}, setup="echo ready >> state") for n in (1, 2)],
        solver=[use_tools(bash(), python(), text_editor()), generate()],
        model=get_model("mockllm/model", custom_outputs=reply),
        sandbox="sandbin",
    )
"""


@contextlib.contextmanager
def running_eval(folder, *calls):
    """Starts Inspect's own command, which has to find the provider by its entry point."""
    (folder / "task.py").write_text(TASK)
    words = [Path(sys.executable).with_name("inspect"), "eval", "task.py", "--display", "plain"]
    words += ["--ctl-server=false", "--log-dir", folder.parent / "logs"]
    env = os.environ | {"CALLS": json.dumps(calls)}
    with subprocess.Popen([*OFFLINE, *words], cwd=folder, env=env) as process:
        try:
            yield process
        finally:
            process.kill()


def log_of(folder):
    [path] = folder.parent.glob("logs/*.eval")
    return read_eval_log(path, resolve_attachments=True)


def test_an_eval_runs_inspects_tools_on_the_dockerfile_beside_its_task(dockerfile):
    calls = [
        ("bash", {"command": "cat /note state given"}),
        ("python", {"code": "import getpass; print(getpass.getuser())"}),
        ("text_editor", {"command": "create", "path": "/home/app/new", "file_text": "edited"}),
        ("bash", {"command": "cat new"}),
    ]
    with running_eval(dockerfile.parent, *calls) as process:
        assert process.wait(120) == 0
    log = log_of(dockerfile.parent)
    assert (log.status, len(log.samples)) == ("success", 2), log.error
    for each in log.samples:
        first, second, _, last = (it.text.strip() for it in each.messages if it.role == "tool")
        assert (first, second, last) == (f"built\nready\nsample {each.id}", "app", "edited")


def test_an_interrupted_eval_leaves_nothing(dockerfile, store):
    script = sleep_as(name := unique_name())
    with running_eval(dockerfile.parent, ("bash", {"command": script})) as process:
        eventually(lambda: len(named(name)) == 2, 120)
        assert len(leftovers(store)) == 3  # two workspaces and their image
        process.send_signal(signal.SIGINT)
        process.wait(60)
    assert log_of(dockerfile.parent).status == "cancelled"
    assert (named(name), leftovers(store)) == ([], [])


def test_the_manuals_example_prints_what_it_says(tmp_path):
    blocks = CODE_BLOCK.findall((ROOT / "docs/inspect.md").read_text())
    [program] = (code for language, code in blocks if language == "python")
    done = subprocess.run([*OFFLINE, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == re.findall(r"# prints: (.*)", program), done.stderr


def test_importing_sandbin_does_not_load_inspect():
    program = "from sandbin import *; import sys; print('inspect_ai' in sys.modules)"
    assert subprocess.check_output([*OFFLINE, "-c", program], text=True) == "False\n"

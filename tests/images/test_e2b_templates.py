"""E2B's templates, built by its SDK."""

import e2b
import pytest
from e2b import Sandbox, Template

import sandbin
from tests.compat.e2b_setup import KEY, aim
from tests.images.making import debian_tar
from tests.support.servers import Server

pytestmark = pytest.mark.needs("root", "mmdebstrap")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder, flags = tmp_path_factory.mktemp("templates"), ("--e2b-template", "debian")
    with Server(folder, *flags, env={"SANDBIN_TOKEN": KEY}) as server:
        with sandbin.Client(server.url, token=KEY) as client:
            client.images.import_(debian_tar(), "debian")
        yield server


@pytest.fixture(autouse=True)
def aimed(own, monkeypatch):
    aim(monkeypatch, own)


def test_the_default_template_is_the_operators_image():
    with Sandbox.create(allow_internet_access=False) as sandbox:
        assert sandbox.commands.run("whoami; pwd", user="user").stdout == "root\n/home/user\n"
        with pytest.raises(e2b.AuthenticationException, match="invalid username"):
            sandbox.commands.run("true", user="absent")
    with pytest.raises(e2b.SandboxException, match="no image 'absent"):
        Sandbox.create("absent")


def test_a_template_is_built_onto_an_image(tmp_path):
    (tmp_path / "src" / "deep").mkdir(parents=True)
    (tmp_path / "src" / "deep" / "a").write_text("copied")
    template = (
        Template(file_context_path=tmp_path)
        .from_image("debian")
        .set_envs({"A": 'say "b"'})
        .set_workdir("/app")
        .copy("src/*", "code")
        .run_cmd("echo logged\nwhoami > who")
        .run_cmd("whoami > /who", user="root")
        .set_start_cmd("sleep 0.3; touch started; sleep 99", "test -e started")
    )
    logs = []
    Template.build(template, "made:v1", tags=["default"], on_build_logs=logs.append)
    assert "logged" in [entry.message for entry in logs]
    with Sandbox.create("made", allow_internet_access=False) as sandbox:
        said = sandbox.commands.run('cat code/deep/a who /who started; echo "$A" $PWD $USER').stdout
        assert said == 'copieduser\nroot\nsay "b" /app user\n'
        assert sandbox.files.write("f", "", user="root").path == "/root/f"
        assert sandbox.files.get_info("code/deep/a").owner == "user"
        sandbox.files.make_dir("/workspace")
        sandbox.files.write("/srv/new/deep/f", "text")
        said = sandbox.commands.run("stat -c %U /workspace /srv /srv/new; cat /srv/new/deep/f")
        assert said.stdout == "user\nroot\nuser\ntext"
        with pytest.raises(e2b.SandboxException, match="Permission denied"):
            sandbox.files.write("/who", "text")
    Template.assign_tags("made:v1", "v2")
    Template.remove_tags("made", "v1")
    assert sorted(it.tag for it in Template.get_tags("made")) == ["default", "v2"]
    assert (Template.exists("made"), Template.exists("other")) == (True, False)


def test_a_failed_build_says_why():
    with pytest.raises(e2b.BuildException, match="exited with code 7"):
        Template.build(Template().from_template("base").run_cmd("exit 7"), "failed")
    assert not Template.exists("failed")

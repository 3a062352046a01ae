"""Images on a server: who may see and use which, by the client, the routes and the command."""

import json
import os
import subprocess

import pytest

import sandbin
from tests.images.conftest import OPERATOR, TOKEN
from tests.images.making import entry, layer, layout
from tests.support.evidence import unique_name
from tests.support.servers import COMMAND
from tests.workspace.looks import sh

pytestmark = pytest.mark.needs("busybox")


@pytest.fixture
def saying(busybox, tmp_path):
    """An image whose bash prints a word."""

    def saying(word):
        own = layer(entry("bin/bash", f"#!/bin/sh\necho {word}\n", mode=0o755))
        return layout(tmp_path / word, busybox.read_bytes(), own)

    return saying


def test_an_image_belongs_to_its_tenant(guarded, operator, new_tenant, saying, tmp_path):
    owner, other, name = new_tenant(), new_tenant(), unique_name()
    owner.images.import_(saying("mine"), name)
    assert owner.run("bash", "", image=name).stdout == "mine\n"
    assert sh(owner.workspaces.create("w", image=name), "bash") == "mine\n"
    for stranger in (other, operator):
        assert f"{name}:latest" not in [image.name for image in stranger.images.list()]
        for attempt in (
            lambda it: it.images.get(name),
            lambda it: it.images.remove(name),
            lambda it: it.images.export(name, tmp_path / "out"),
            lambda it: it.workspaces.create(unique_name(), image=name),
            lambda it: it.run("bash", "", image=name),
        ):
            with pytest.raises(sandbin.SandbinError, match="there is no image"):
                attempt(stranger)
    assert "there is no image" in guarded.post("", "bash", image=name).json["message"]
    with pytest.raises(sandbin.Refused, match="only the operator"):
        owner.images.update(name, trusted=True)


def test_the_operator_offers_an_image_to_all(guarded, operator, new_tenant, saying, tmp_path):
    tenant, name = new_tenant(), unique_name()
    operator.images.import_(saying("ours"), name)
    assert guarded.post("", "bash", image=name).status == 400
    assert operator.images.update(name, shared=True) in tenant.images.list()
    assert guarded.run("", "bash", image=name)["stdout"] == "ours\n"
    workspace = tenant.workspaces.create("w", image=name)
    sh(workspace, "echo added > /file")
    tenant.images.save("w", "saved")
    with pytest.raises(sandbin.Conflict, match="the operator's"):
        tenant.images.remove(name)

    tenant.images.import_(saying("own"), name)
    assert [it.run("bash", "", image=name).stdout for it in (tenant, operator)] == [
        *("own\n", "ours\n")
    ]
    operator.images.remove(name)
    assert guarded.post("", "bash", image=name).status == 400
    for each in (workspace, tenant.workspaces.create("saved", image="saved")):
        assert sh(each, "bash; cat /file") == "ours\nadded\n"


def test_a_tenants_images_have_a_quota(serve, saying, tmp_path):
    server = serve("--image-bytes", "8M", env={"SANDBIN_TOKEN": TOKEN})
    with sandbin.Client(server.url, token=TOKEN) as operator:
        token = operator.workspaces.issue_token("tenant")
    for name in "ab":
        (tmp_path / name).write_bytes(layer(entry(name, os.urandom(5 << 20))))
    with sandbin.Client(server.url, token=token) as tenant:
        (empty := tmp_path / "empty").mkdir()
        (empty / "Dockerfile").write_text("FROM scratch\nWORKDIR /")
        tenant.images.build("empty", empty)
        tenant.images.import_(tmp_path / "a", "a")
        with pytest.raises(sandbin.Conflict, match="remove one"):
            tenant.images.import_(tmp_path / "b", "b")
        tenant.images.remove("a")
        tenant.images.import_(tmp_path / "b", "b")


def test_the_routes(guarded, busybox):
    def call(method, path, body=None):
        return guarded.call(method, f"/images{path}", body, OPERATOR)

    assert guarded.get("/images").status == 401
    half, data = 1 << 19, busybox.read_bytes()
    upload = ""
    for start in range(0, len(data), half):
        sent = call("PUT", f"/_upload?more=true{upload}", data[start : start + half])
        upload = f"&upload={sent.json['upload']}"
    name = f"owner/{unique_name()}:1"
    job = call("POST", "/_import", {"name": name, "upload": sent.json["upload"]}).json
    while not job["image"]:
        job = call("GET", f"/_jobs/{job['id']}").json
    assert call("GET", path := "/" + name.replace("/", "%2F")).json == job["image"]

    build = {"name": unique_name(), "dockerfile": f"FROM {name}\nRUN echo said", "wait": True}
    assert "said\n" in call("POST", "/_build", build).json["log"]
    assert call("POST", "/_build", build | {"dockerfile": "FROM"}).status == 400
    assert call("DELETE", path).json == {"removed": name}
    assert call("GET", path).status == call("GET", "/_jobs/none").status == 404


@pytest.mark.parametrize("way", ["embedded", "remote"])
def test_the_command(way, request, busybox, tmp_path):
    env = os.environ | {"SANDBIN_DATA_DIR": str(tmp_path / "data")}
    if way == "remote":
        env |= {"SANDBIN_SERVER": request.getfixturevalue("guarded").url, "SANDBIN_TOKEN": TOKEN}

    def command(text, code=0, stdin=b""):
        words = [*COMMAND, *text.split()]
        done = subprocess.run(words, env=env, cwd=tmp_path, input=stdin, capture_output=True)
        assert done.returncode == code, done.stderr
        return (done.stdout + done.stderr).decode()

    name = unique_name()
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "Dockerfile").write_text(f"FROM {name}\nARG A\nRUN echo $A | tee /a")
    command(f"image import - {name}", stdin=busybox.read_bytes())
    assert "\ngiven\n" in command(f"image build -t {name}:2 --build-arg A=given app")
    command(f"workspace create {name} --image {name}:2")
    command(f"workspace run {name} -- cp /a /b")
    command(f"image save {name} {name}:3")
    assert len(json.loads(command(f"image show {name}:3"))["layers"]) == 3
    command(f"image export {name}:3 out.tar")
    command(f"image rm {name}:3")
    assert command("image list").count(name) == 2
    assert "there is no image" in command(f"image show {name}:3", code=1)
    assert (tmp_path / "out.tar").stat().st_size > busybox.stat().st_size

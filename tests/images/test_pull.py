"""Pulls from a real registry, with each kind of login, and through a front that misbehaves."""

import json
import os
import subprocess

import pytest
import trustme

import sandbin
from tests.images.conftest import TOKEN
from tests.images.looks import unpacked_in
from tests.images.making import Layout, entry, layer, layout
from tests.images.registries import (
    BASIC,
    LOGIN,
    fetch,
    listening,
    push,
    registry,
    skopeo,
)
from tests.images.tokens import TokenService
from tests.support.evidence import unique_name
from tests.workspace.looks import files_holding, sh

pytestmark = pytest.mark.needs("busybox", "docker-registry", "skopeo")


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return tmp_path / "config.json"


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return tmp_path_factory.mktemp("storage")


@pytest.fixture(scope="module")
def host(storage, tmp_path_factory):
    with registry(tmp_path_factory.mktemp("registry"), storage) as host:
        yield host


@pytest.fixture
def pushed(host, busybox, tmp_path):
    """Pushes an image with a large layer of its own, and returns its repository."""

    def pushed(*options, repository=None, **layout_options):
        name = unique_name()
        own = layer(entry("name", name), entry("large", os.urandom(600_000)))
        path = layout(tmp_path / name, busybox.read_bytes(), own, **layout_options)
        push(path, f"{host}/{repository or name}", *options)
        return repository or name

    return pushed


@pytest.mark.needs("zstd")
@pytest.mark.parametrize(
    ("compression", "form"), [("+gzip", "oci"), ("+gzip", "v2s2"), ("+zstd", "oci")]
)
def test_a_pull_gives_what_was_pushed(images, on, host, pushed, compression, form):
    name = pushed(f"--format={form}", compression=compression, Env=["A=b c"], User="app")
    image = images.pull(f"{host}/{name}")
    theirs = json.loads(skopeo("inspect", "--tls-verify=false", f"docker://{host}/{name}"))
    assert (image.name, image.layers) == (f"{host}/{name}:latest", theirs["Layers"])
    assert sh(on(image.name), 'cat /name; echo " $A $(id -un)"') == f"{name} b c app\n"
    assert images.pull(f"{host}/{name}@{theirs['Digest']}").id == image.id


def test_an_index_gives_this_machines_image(images, on, host, busybox, tmp_path):
    def index_of(*machines):
        made = Layout(tmp_path / (name := unique_name()))
        layers = ([busybox.read_bytes(), layer(entry("for", str(it)))] for it in machines)
        each = [made.manifest(*its, machine=it) for its, it in zip(layers, machines, strict=True)]
        push(made.tag(made.index(*each)), f"{host}/{name}")
        return f"{host}/{name}"

    assert sh(on(images.pull(index_of("s390x", None, "riscv64")).name), "cat /for") == "None"
    with pytest.raises(sandbin.BadRequest, match="but for linux/riscv64, linux/s390x"):
        images.pull(index_of("s390x", "riscv64"))
    with pytest.raises(sandbin.NotFound, match="manifest unknown"):
        images.pull(f"{host}/absent:1")


@pytest.mark.needs("htpasswd")
def test_basic_auth_from_dockers_config_or_a_helper(
    images, storage, pushed, tmp_path, docker_config, monkeypatch, data_dir
):
    subprocess.run(["htpasswd", "-Bbc", tmp_path / "users", *LOGIN], check=True)
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "users")}}
    with registry(tmp_path, storage, auth) as host:
        name = f"{host}/{pushed()}"
        with pytest.raises(sandbin.Refused, match="docker login"):
            images.pull(name)
        with pytest.raises(sandbin.Refused, match="check the login"):
            images.pull(name, login=("reader", "wrong"))
        config = {"auths": {f"https://{host}/v1/": {"auth": BASIC}}}
        docker_config.write_text(json.dumps(config), encoding="utf-8-sig")
        images.pull(name)

        answer = json.dumps(dict(zip(("Username", "Secret"), LOGIN, strict=True)))
        helper = tmp_path / "docker-credential-own"
        helper.write_text(f"#!/bin/sh\ncat > /dev/null; cat <<'END'\n{answer}\nEND\n")
        helper.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        docker_config.write_text(json.dumps({"credHelpers": {host: "own"}}))
        images.pull(name)
    assert files_holding(data_dir, BASIC) == []


def test_token_auth(images, storage, pushed, tmp_path):
    tokens = TokenService(tmp_path)
    with (
        listening(tokens.respond) as realm,
        registry(
            tmp_path, storage, {"token": tokens.settings | {"realm": f"http://{realm}"}}
        ) as at,
    ):
        images.pull(f"{at}/{pushed(repository='public/one')}")
        private = f"{at}/{pushed()}"
        for login in (None, ("reader", "wrong")):
            with pytest.raises(sandbin.Refused, match="missing or private"):
                images.pull(private, login=login)
        assert images.pull(private, login=LOGIN) in images.list()


def test_https_needs_a_trusted_certificate(images, alone, storage, pushed, tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(trusted := tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        own := tmp_path / "own.pem"
    )
    with registry(tmp_path, storage, tls={"certificate": str(own), "key": str(own)}) as host:
        with pytest.raises(sandbin.Conflict, match="no trusted certificate"):
            images.pull(name := f"{host}/{pushed()}")
        assert len(alone(egress_ca=trusted).images.pull(name).layers) == 2


def _is_large(body):
    return 600_000 < len(body) < 700_000


def test_cuts_and_errors_are_tried_again_and_stored_layers_are_not_fetched(images, host, pushed):
    name, asked = pushed(), []

    def respond(request):
        asked.append((request.path, request.headers["Range"]))
        status, body, headers = fetch(host, request)
        if len(asked) in (1, 3):
            return request.answer(429 if len(asked) == 1 else 503)
        return request.answer(status, body[:250_000], headers)

    with listening(respond) as front:
        image = images.pull(f"{front}/{name}")
        ranges = [wanted for path, wanted in asked if path.endswith(image.layers[1])]
        assert ranges == [None, "bytes=250000-", "bytes=500000-"]
        before = len(asked)
        images.pull(f"{front}/{name}")
    assert not [path for path, _ in asked[before:] if path.endswith(tuple(image.layers))]


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda body: body[:-1] + bytes([body[-1] ^ 1]), "wrong digest"),
        (lambda body: body * 3, "wrong digest"),
        (lambda body: body[:10], "cut short"),
    ],
)
def test_a_wrong_layer_leaves_nothing(alone, host, pushed, tmp_path, monkeypatch, spoil, said):
    monkeypatch.setattr("sandbin.images.distribution._PAUSES_S", (0, 0))

    def respond(request):
        del request.headers["Range"]
        status, body, _ = fetch(host, request)
        request.answer(status, spoil(body) if _is_large(body) else body)

    images = alone().images
    with listening(respond) as front, pytest.raises(sandbin.SandbinError, match=said):
        images.pull(f"{front}/{pushed()}")
    assert (images.list(), unpacked_in(tmp_path / "data")) == ([], set())


def test_a_manifest_must_have_the_digest_that_was_asked_for(images, host, pushed):
    name = pushed()

    def respond(request):
        request.path = f"/v2/{name}/manifests/latest"
        request.answer(*fetch(host, request))

    with listening(respond) as front, pytest.raises(sandbin.BadRequest, match="wrong digest"):
        images.pull(f"{front}/{name}@sha256:{'0' * 64}")


def test_a_store_that_the_registry_points_to_gets_no_login(images, host, pushed):
    logins = []

    def store(request):
        logins.append(request.headers["Authorization"])
        request.answer(*fetch(host, request))

    def respond(request):
        if not request.headers["Authorization"]:
            return request.answer(401, headers={"WWW-Authenticate": "Basic"})
        return request.answer(307, headers={"Location": f"http://{elsewhere}{request.path}"})

    with listening(store) as elsewhere, listening(respond) as front:
        images.pull(f"{front}/{pushed()}", login=LOGIN)
    assert logins == [None] * len(logins) and len(logins) >= 3


def test_a_tenants_pull_obeys_the_address_rules(serve, host, pushed):
    asked, name = [], pushed()

    def respond(request):
        request.answer(307, headers={"Location": f"http://{private}{request.path}"})

    with listening(asked.append) as private, listening(respond) as front:
        routes = (
            f"good.test:443={host} sly.test:443={front} good.test:80={host} sly.test:80={front}"
        )
        server = serve(env={"SANDBIN_TOKEN": TOKEN, "SANDBIN_EGRESS_ROUTES": routes})
        with sandbin.Client(server.url, token=TOKEN) as operator:
            token = operator.workspaces.issue_token("tenant")
        with sandbin.Client(server.url, token=token) as tenant:
            for refused in (private, private.replace("127.0.0.1", "localhost"), "sly.test"):
                with pytest.raises(sandbin.Refused, match="not public"):
                    tenant.images.pull(f"{refused}/{name}", insecure=True)
            with pytest.raises(sandbin.BadRequest, match="does not speak HTTPS"):
                tenant.images.pull(f"good.test/{name}")
            assert len(tenant.images.pull(f"good.test/{name}", insecure=True).layers) == 2
    assert asked == []


def test_leaving_cancels_a_pull_that_hangs(images, host, pushed):
    def respond(request):
        status, body, headers = fetch(host, request)
        request.answer(status, body[:1000] if _is_large(body) else body, headers)
        if _is_large(body):
            request.rfile.read()

    def leave(progress):
        if progress.done_bytes:
            raise KeyboardInterrupt

    with listening(respond) as front:
        with pytest.raises(KeyboardInterrupt):
            images.pull(name := f"{front}/{pushed()}", on_progress=leave)
        with pytest.raises(sandbin.NotFound):
            images.get(name)

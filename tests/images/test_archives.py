"""What comes in by import, and what goes out by export and save."""

import gzip
import json
import subprocess

import pytest

import sandbin
from tests.images.looks import root_of, tree_at, unpacked_in
from tests.images.making import Layout, entry, layer, layout
from tests.images.registries import skopeo
from tests.support.evidence import unique_name
from tests.workspace.looks import files_holding, sh

pytestmark = pytest.mark.needs("busybox")


@pytest.mark.needs("skopeo", "tar")
@pytest.mark.parametrize("form", ["layout", "oci-archive", "docker-archive", "gzipped"])
def test_each_form_of_an_image_is_imported(images, on, busybox, tmp_path, form):
    twice = layer(entry("twice", name := unique_name()))
    source = layout(tmp_path / "layout", busybox.read_bytes(), twice, twice, Env=["A=b"])
    if form != "layout":
        kind = "docker-archive" if form == "gzipped" else form
        skopeo("copy", f"oci:{source}:latest", f"{kind}:{(source := tmp_path / 'image.tar')}:x:1")
    if form == "gzipped":
        source.write_bytes(gzip.compress(source.read_bytes(), 1))
    assert len(images.import_(source, name).layers) == 3
    assert sh(on(name), "cat /twice; echo $A") == f"{name}b\n"


@pytest.mark.parametrize("form", ["gzip", "folder"])
def test_each_form_of_a_root_is_imported(images, on, busybox, tmp_path, form):
    if form == "gzip":
        (source := tmp_path / "root.tgz").write_bytes(gzip.compress(busybox.read_bytes(), 1))
    else:
        subprocess.run(["tar", "xf", busybox, "-C", source := tmp_path], check=True)
    assert sh(on(images.import_(source, unique_name()).name), "id -un") == "root\n"


def test_the_tag_picks_among_several_images(images, on, busybox, tmp_path):
    made, name = Layout(tmp_path / "both"), unique_name()
    for tag in ("one", "two"):
        made.tag(made.manifest(busybox.read_bytes(), layer(entry("tag", tag))), tag)
    assert sh(on(images.import_(made.path, f"{name}:two").name), "cat /tag") == "two"
    with pytest.raises(sandbin.BadRequest, match=r"one.*two"):
        images.import_(made.path, name)


@pytest.mark.needs("root", "skopeo", "umoci")
def test_skopeo_and_umoci_read_an_export_of_a_saved_workspace(images, on, tmp_path):
    workspace = on()
    sh(workspace, "rm /bin/vi; mkdir -p /opt/a; echo 1 > /opt/a/b; chown 5:6 /opt/a/b; touch mine")
    sh(workspace, "rm -r /opt/a; mkdir /opt/a; echo 2 > /opt/a/c; ln /opt/a/c /d; chmod 4711 /d")
    image = images.save(workspace.name, name := unique_name())
    images.export(name, archive := tmp_path / "image.tar")
    images.export(name, f"{tmp_path}/folder/")
    for source in (f"oci-archive:{archive}", f"oci:{tmp_path}/folder"):
        assert json.loads(skopeo("inspect", source))["Layers"] == image.layers
    skopeo("copy", f"docker-archive:{archive}", f"oci:{tmp_path}/copy:latest")
    unpack = ["umoci", "raw", "unpack", "--image", f"{tmp_path}/copy", tmp_path / "root"]
    subprocess.run(unpack, check=True)
    ours = root_of(workspace)
    assert ours == root_of(on(name)) == {"tmp": ours["tmp"]} | tree_at(tmp_path / "root")
    assert on(name).entries() == []
    assert images.import_(archive, unique_name()).id == image.id

    earlier = images.save(workspace.name, unique_name(), commit=1)
    assert sh(on(earlier.name), "ls /opt/a") == "b\n"


def test_only_a_workspace_on_an_image_can_be_saved(workspaces):
    with pytest.raises(sandbin.BadRequest, match="host's software"):
        workspaces.images.save(workspaces.create(unique_name()).name, "saved")


def test_a_layer_is_stored_once_and_erased_with_its_last_user(alone, busybox, tmp_path):
    workspaces, data, mark = alone(), tmp_path / "data", unique_name()
    shared = layer(entry("large", mark * 50_000))
    for name in ("one", "two"):
        path = layout(tmp_path / name, busybox.read_bytes(), shared, compression="", Env=[name])
        workspaces.images.import_(path, name)
    assert len(files_holding(data, mark)) == 2  # the blob, and its unpacked copy
    workspace = workspaces.create("w", image="one")
    for name in ("one", "two"):
        workspaces.images.remove(name)
    assert workspaces.images.list() == []
    assert sh(workspace.fork("fork"), "head -c 13 /large") == mark
    for name in ("w", "fork"):
        workspaces.delete(name)
    assert files_holding(data, mark) == []
    assert len(unpacked_in(data)) == 2  # sandbin's own


def test_a_workspace_keeps_its_image_when_the_name_moves(images, on, make, busybox):
    workspace = on(name := make(layer(entry("old"))))
    images.import_(busybox, name)
    assert [sh(each, "ls / | grep -c old || :") for each in (workspace, on(name))] == ["1\n", "0\n"]


@pytest.mark.parametrize("name", ["", "a b", "../a", "a:", "a@sha256:0", "=step", "a" * 500])
def test_a_bad_name_is_refused(images, busybox, name):
    with pytest.raises(sandbin.BadRequest, match="write it like"):
        images.import_(busybox, name)


def test_a_name_is_read_as_docker_reads_it(images):
    for name in ("BusyBox", "docker.io/library/busybox:latest", " library/busybox\n"):
        assert images.get(name).name == "busybox:latest"

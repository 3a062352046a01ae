"""Layers, friendly and hostile. The host reads the tree that a guest gets."""

import gzip
import os
import random
import subprocess
import tarfile

import pytest

import sandbin
from tests.images.looks import root_of, tree_at, unpacked_in
from tests.images.making import (
    Layout,
    debian_tar,
    digest,
    entry,
    folder,
    hard_link,
    layer,
    layout,
    link,
)
from tests.support.evidence import unique_name
from tests.workspace.looks import sh

pytestmark = pytest.mark.needs("busybox")


def as_umoci_unpacks(path):
    command = ["umoci", "raw", "unpack", "--image", f"{path}:latest", f"{path}-root"]
    subprocess.run(command, check=True)
    return tree_at(f"{path}-root")


@pytest.mark.needs("root", "umoci", "mmdebstrap")
def test_debian_with_whiteouts_equals_umocis_tree(images, on, tmp_path):
    note = {"SCHILY.xattr.user.note": "kept"}
    changes = layer(
        entry("usr/share/.wh.perl5"),
        entry("usr/bin/.wh.patch"),
        entry("etc/.wh.never-there"),
        entry("var/log/before", "its own"),
        entry("var/log/.wh..wh..opq"),
        entry("var/log/after", "its own", uid=33, gid=4, mode=0o640, pax_headers=note),
        entry("lib/through-a-link", "in usr"),
        entry("var/cache", "a file for a folder"),
        folder("etc/issue", 0o2750, uid=7),
        hard_link("usr/bin/again", "usr/bin/env"),
        entry("opt/caf\xe9 \udcff/" + "long" * 50, "odd", mode=0o4755, mtime=1_700_000_000.25),
    )
    later = layer(folder("usr/share/perl5"), entry("usr/share/perl5/back"), entry("opt/.wh.x"))
    path = layout(tmp_path / "image", debian_tar().read_bytes(), changes, later, compression="")
    ours = root_of(on(name := images.import_(path, unique_name()).name))
    assert len(ours) > 5000 and "usr/bin/patch" not in ours
    assert ours == as_umoci_unpacks(path)
    images.remove(name)


@pytest.mark.needs("root", "umoci")
def test_random_layers_equal_umocis_tree(images, on, busybox, tmp_path):
    chance = random.Random(7)

    def entries(above, depth):
        for name in chance.sample("abcd", chance.randint(1, 3)):
            path, owner = f"{above}/{name}", {"uid": chance.randrange(3), "gid": 65535}
            match chance.randrange(7 if depth else 3):
                case 0:
                    yield entry(path, chance.randbytes(9), mode=chance.randrange(0o7777), **owner)
                case 1:
                    yield link(path, chance.choice(["a", "../b", "/x/c"]), **owner)
                case 2:
                    yield entry(f"{above}/.wh.{name}")
                case kind:
                    yield folder(path, chance.randrange(0o7777), **owner)
                    yield from [entry(f"{path}/.wh..wh..opq")] * (kind == 3)
                    yield from entries(path, depth - 1)

    def random_layer():
        tops = (f"top{n}" for n in range(40))
        return layer(*(each for top in tops for each in (folder(top), *entries(top, 3))))

    base = busybox.read_bytes(), layer(folder("tmp", 0o1777))
    path = layout(tmp_path / "image", *base, *(random_layer() for _ in range(6)))
    assert root_of(on(images.import_(path, unique_name()).name)) == as_umoci_unpacks(path)


def test_no_path_or_link_leads_out_of_the_root(make, on, tmp_path):
    (outside := tmp_path / "outside").mkdir(0o777)
    (outside / "kept").write_text("the host's")
    first = layer(
        link("absolute", str(outside)),
        link("relative", f"../../../../..{outside}"),
        link("descriptors", "/proc/self/fd"),
        entry("absolute/one"),
        entry("relative/two"),
        entry(f"../../..{outside}/three"),
        entry(f"{outside}/four"),
        link("file", f"{outside}/kept"),
    )
    second = layer(
        entry("absolute/.wh.kept"), entry("file", "spoiled"), entry("descriptors/1", "forged")
    )
    assert sh(on(make(first, second)), f"ls {outside}") == "four\none\nthree\ntwo\n"
    assert [(it.name, it.read_text()) for it in outside.iterdir()] == [("kept", "the host's")]


def test_special_files_and_marks_are_harmless(make, on, data_dir):
    capability = "\x01\x00\x00\x02" + "\x7f" * 16
    marks = {"security.capability": capability, "trusted.overlay.redirect": "/bin"}
    marks |= {"user.overlay.opaque": "y", "user.overlay.redirect": "/bin"}
    headers = {f"SCHILY.xattr.{name}": value for name, value in marks.items()}
    name = unique_name()
    workspace = on(
        make(
            layer(
                entry(f"{name}/disk", kind=tarfile.BLKTYPE, devmajor=8),
                entry(f"{name}/memory", kind=tarfile.CHRTYPE, devmajor=1, devminor=1),
                entry(f"{name}/pipe", kind=tarfile.FIFOTYPE),
                hard_link(f"{name}/pipe2", f"{name}/pipe"),
                entry(f"{name}/far", uid=100_000, gid=2**31, mode=0o6755, pax_headers=headers),
                folder("etc", pax_headers=headers),
            )
        )
    )
    assert sh(workspace, f"ls /{name}; grep -c . /etc/passwd") == "far\n2\n"
    [stored] = data_dir.glob(f"layers-v1/*/*/f/{name}/*")
    assert os.listxattr(stored) == []
    assert stored.stat().st_uid != 0
    assert (data_dir / "layers-v1").stat().st_mode & 0o077 == 0  # so no user runs a set-id file


@pytest.mark.parametrize("name", ["dev", "proc", "sys", ".sandbin", "work", "tmp", "etc/hosts"])
def test_an_image_cannot_move_a_mount_point(make, on, name):
    workspace = on(make(layer(link(name, "/root"))))
    assert sh(workspace, "test -c /dev/null -a -d /proc/self; touch file; ls /root") == ""
    assert [change.path for change in workspace.diff()] == ["file"]


def _sparse(size):
    headers = {"GNU.sparse.size": str(size), "GNU.sparse.map": "0,0"}
    return layer(entry("sparse", pax_headers=headers))


SMALL = layer(entry("file", b"x" * 5000))
BAD_LAYERS = {
    "a hard link out": (layer(hard_link("shadow", "../../etc/shadow")), "'shadow' cannot be made"),
    "a hard link to a folder": (layer(folder("a"), hard_link("b", "a")), "'b' cannot be made"),
    "a whiteout of its parent": (layer(entry("a/.wh...")), "names no file"),
    "a loop of links": (layer(link("a", "b"), link("b", "a"), entry("a/c")), "too many links"),
    "a deep path": (layer(entry("a/" * 500 + "b")), "too long or too deep"),
    "a long name": (layer(entry("a" * 300)), "too long"),
    "a cut file": (SMALL[:3000], "cut short|not a whole"),
    "a cut header": (SMALL[:100], "cut short|not a whole"),
    "no tar": (b"not a tar" * 100, "not a whole tar|damaged"),
    "a huge file": (layer(entry("zeros", bytes(9 << 20))), "image_bytes"),
    "a sparse file": (_sparse(1 << 40), "image_bytes"),
    "endless entries": (layer(*[entry("again")] * 3000), "image_bytes"),
    "folders that no entry names": (
        layer(*(entry(f"{n}/" + "a/" * 100 + "b") for n in range(30))),
        "image_bytes",
    ),
    "endless padding": (SMALL + bytes(9 << 20), "image_bytes"),
}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with sandbin.Images(data := tmp_path_factory.mktemp("strict"), image_bytes="8M") as images:
        yield images, data


@pytest.mark.parametrize("kind", BAD_LAYERS)
def test_a_bad_layer_is_refused_and_leaves_nothing(strict, tmp_path, kind):
    (images, data), (bad, said) = strict, BAD_LAYERS[kind]
    with pytest.raises(sandbin.BadRequest, match=said):
        images.import_(layout(tmp_path / "image", SMALL, bad), "bad")
    assert (images.list(), unpacked_in(data)) == ([], set())


def test_links_to_a_lower_layer_count_as_the_copies_that_they_make(strict, tmp_path):
    lower = layer(entry("0", bytes(1 << 20)), *(hard_link(f"{n}", "0") for n in range(1, 9)))
    upper = layer(*(hard_link(f"link{n}", f"{n}") for n in range(9)))
    with pytest.raises(sandbin.BadRequest, match="image_bytes"):
        strict[0].import_(layout(tmp_path / "image", lower, upper), "bad")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda made: made.manifest(SMALL, diff_ids=[digest(b"")]), "unpacks to the wrong digest"),
        (lambda made: made.manifest(SMALL, SMALL, diff_ids=[digest(SMALL)]), "lists 1"),
        (lambda made: made.manifest(SMALL, machine="s390x"), "but for linux/s390x"),
        (lambda made: made.manifest(*[SMALL] * 128), "127"),
        (lambda made: made.manifest(SMALL, Env=["A=\0"]), "NUL"),
        (lambda made: made.manifest(SMALL, Env="A=b", User=5), "ENV|User"),
        (lambda made: made.manifest(SMALL) | {"digest": "sha256:../../etc"}, "SHA-256"),
        (lambda made: made.manifest(SMALL) | {"size": 3}, "wrong digest"),
    ],
)
def test_a_bad_manifest_is_refused(strict, tmp_path, spoil, said):
    (images, data), made = strict, Layout(tmp_path / "image")
    with pytest.raises(sandbin.BadRequest, match=said):
        images.import_(made.tag(spoil(made)), "bad")
    assert (images.list(), unpacked_in(data)) == ([], set())


@pytest.mark.parametrize("cut", [gzip.compress(SMALL)[:-9], SMALL[:5632], b""], ids=len)
def test_a_cut_archive_is_refused(strict, tmp_path, cut):
    (tmp_path / "root.tar").write_bytes(cut)
    with pytest.raises(sandbin.BadRequest, match="the archive was refused"):
        strict[0].import_(tmp_path / "root.tar", "cut")


def test_the_most_layers_and_a_workspaces_own_fit_in_one_root(make, on):
    workspace = on(make(*(layer(entry(f"many/{n}")) for n in range(126))))
    for n in range(18):
        sh(workspace, f"touch /many/own{n}")
    assert sh(workspace, "ls /many | wc -l") == "144\n"


def test_the_cache_keeps_to_its_bound_and_unpacks_again(alone, busybox, tmp_path):
    workspaces = alone(image_cache_bytes="12M")
    for n in range(6):
        own = layer(entry("large", bytes(3 << 20)), entry("number", str(n)))
        path = layout(tmp_path / str(n), busybox.read_bytes(), own)
        workspaces.create(f"w{n}", image=workspaces.images.import_(path, f"image{n}").name)
    assert 1 <= len([*(tmp_path / "data").glob("layers-v1/*/*/f/large")]) <= 3
    assert [sh(workspaces.get(f"w{n}"), "cat /number") for n in range(6)] == [*"012345"]

"""An agent session's image, setup and variables."""

import pytest

import sandbin
from tests.agents.conftest import SHELL, printed
from tests.images.making import busybox_entries, entry, layer

# It notes where it runs, in a place outside the clone.
_SETUP = {
    "command": "sh",
    "args": ["-c", "echo $A $(ls README.md) > ~/set-up"],
    "env": {"A": "own"},
}


@pytest.mark.needs("busybox")
def test_turns_and_children_work_on_the_image_and_keep_installs(tenant, repository, tmp_path):
    (tmp_path / "root.tar").write_bytes(layer(*busybox_entries(), entry("mark", "image\n")))
    tenant.images.import_(tmp_path / "root.tar", "own")
    options = {"command": ["sh", "-s"], "image": "own", "setup": _SETUP, "env": {"B": "b"}}
    session = tenant.agents.create(repository.name, "echo kept > /installed", **options)
    session.send("cat /mark /installed ~/set-up; echo $B; echo more >> README.md")
    assert [turn.status for turn in session.wait().turns] == ["completed"] * 2
    assert printed(session) == "image\nkept\nown README.md\nb\n"
    assert [file["path"] for file in session.files()] == ["README.md"]

    (
        child := session.delegate(
            "test", command=["sh", "-c", "cat /mark ~/set-up /installed; echo $B"]
        )
    ).wait()
    assert printed(child) == "image\nown README.md\nb\n"
    with pytest.raises(sandbin.NotFound, match="no image"):
        tenant.agents.create(repository.name, image="absent", **SHELL)


def test_a_setup_on_the_host_lasts_and_its_failure_fails_the_session(agents, repository, start):
    assert printed(start("cat ~/set-up", setup=_SETUP)) == "own README.md\n"
    setup = {"command": "sh", "args": ["-c", "echo the cause >&2; false"]}
    info = agents.create(repository.name, "true", setup=setup, **SHELL).wait()
    assert info.status == "failed" and "the cause" in info.failure

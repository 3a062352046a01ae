import os

import pytest

from sandbin.engine.execution.guest_files import open_file, open_folder


@pytest.fixture
def folder(tmp_path):
    fd = os.open(tmp_path, os.O_RDONLY)
    yield fd
    os.close(fd)


@pytest.mark.parametrize("opener", [open_file, open_folder])
@pytest.mark.parametrize("name", ["to a file", "to a folder", "pipe"])
def test_a_link_or_a_pipe_is_neither_opened_nor_changed(tmp_path, folder, opener, name):
    (tmp_path / "file").touch(0)
    (tmp_path / "folder").mkdir(0)
    os.mkfifo(tmp_path / "pipe", 0)
    for kind in ("file", "folder"):
        (tmp_path / f"to a {kind}").symlink_to(kind)
    before = (tmp_path / name).stat()
    with pytest.raises(OSError, match="another kind"), opener(folder, name):
        pass
    assert (tmp_path / name).stat() == before
    (tmp_path / "folder").chmod(0o700)


def test_a_locked_file_is_read_and_stays_locked(tmp_path, folder):
    (tmp_path / "file").write_text("text")
    (tmp_path / "file").chmod(0o010)
    with open_file(folder, "file") as file:
        assert file.read() == b"text"
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o010

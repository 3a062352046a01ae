"""What the host shows of an image's files, and of what was left behind."""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

from tests.support.evidence import eventually, named, unique_name

# What sandbin puts in every root, so that no image decides it.
_OWN = {"dev", "proc", "sys", ".sandbin", "work", "etc/hosts", "etc/hostname", "etc/gitconfig"}


@contextlib.contextmanager
def waiting_process(workspace, **options):
    """Yields the host's pid of a command that waits."""
    name = unique_name()
    script = f"echo -n {name} > /proc/self/comm; echo; read line"
    command = workspace.run_command(
        "sh", ["-c", script], detached=True, close_stdin=False, **options
    )
    try:
        next(command.logs())
        yield eventually(lambda: named(name))[0]
    finally:
        command.close_stdin()
        command.wait()


def tree_at(root, first_id=0):
    """Each path's kind, mode, owner, time and content, and the first name of its inode."""
    tree, inodes = {}, {}
    for top, folders, files in os.walk(f"{root}/"):
        names = {name: os.path.join(top, name)[len(f"{root}/") :] for name in folders + files}
        folders[:] = sorted(name for name in folders if names[name] not in _OWN)
        for name in sorted(set(names.values()) - _OWN):
            found = os.lstat(path := f"{root}/{name}")
            owner = found.st_uid - first_id, found.st_gid - first_id
            tree[name] = stat.filemode(found.st_mode), *owner
            if stat.S_ISLNK(found.st_mode):
                tree[name] += (os.readlink(path),)
            elif stat.S_ISREG(found.st_mode):
                content = hashlib.sha256(Path(path).read_bytes()).hexdigest()
                first = inodes.setdefault((found.st_dev, found.st_ino), name)
                xattrs = {key: os.getxattr(path, key) for key in os.listxattr(path)}
                tree[name] += found.st_mtime_ns, content, first, xattrs
    return tree


def root_of(workspace):
    with waiting_process(workspace) as pid:
        first_id = int(Path(f"/proc/{pid}/uid_map").read_text().split()[1])
        return tree_at(f"/proc/{pid}/root", first_id)


def loop_devices_in(folder):
    found = []
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            found += [path.parts[3]] * path.read_text().startswith(f"{folder}/")
    return found


def unpacked_in(data_dir):
    """The names of the layers in the cache, whole or not."""
    return {path.name for path in data_dir.glob("layers-v1/*/*")} - {"empty"}

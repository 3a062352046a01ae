"""A virtual machine with pure cgroup v2 and systemd. It sees this host's files, read-only."""

import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.proofs.stage import PROJECT
from tests.support.cgroups import USER

_MODULES = """virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci netfs fscache
9pnet 9pnet_virtio 9p overlay""".split()  # noqa: SIM905
STAGED_AT = "/opt/project"  # systemd empties /tmp

_INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in {" ".join(_MODULES)}; do insmod /modules/$module.ko; done
share() {{ mkdir -p $2; mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 $1 $2; }}
share host /host
mkdir /changes /new
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay root -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work /new
share project /new{STAGED_AT}
mount -t tmpfs tmp /new/tmp
ip link set lo up

cd /new
rm -f .dockerenv
: > etc/fstab
echo 0123456789abcdef0123456789abcdef > etc/machine-id
echo 'user:x:{USER}:{USER}::/home/user:/bin/sh' >> etc/passwd
echo 'user:*:19000:0:99999:7:::' >> etc/shadow
echo 'user:x:{USER}:' >> etc/group
mkdir -p home/user etc/systemd/system/user@.service.d
chown {USER} home/user
# What logind would set up for a login.
printf '[Service]\\nEnvironment=XDG_RUNTIME_DIR=/run/user/%%i\\n' > etc/systemd/system/user@.service.d/login.conf
cp /script script
cat > etc/systemd/system/script.service <<END
[Unit]
DefaultDependencies=no
Wants=dbus.socket dbus.service
After=dbus.service
[Service]
ExecStart=/bin/sh -c 'bash -e /script; echo "script ended: \\$\\$?"; busybox poweroff -f'
StandardOutput=tty
TTYPath=/dev/ttyS0
END
exec switch_root /new /lib/systemd/systemd --unit=script.service
"""


def _kernel():
    """Debian's, unpacked and never installed."""
    folder = PROJECT / "build" / "kernel"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"])
            package = re.search(r"Depends: (\S+)", depends.decode())[1]
            wanted = shlex.join(["./boot/vmlinuz-*", *(f"*/{name}.ko" for name in _MODULES)])
            script = f"""apt-get download -qq {package}; mkdir files; dpkg-deb --fsys-tarfile *.deb |
                tar -x -C files --transform 's|.*/||' --wildcards {wanted}"""
            subprocess.run(["sh", "-ec", script], cwd=scratch, check=True)
            Path(scratch, "files").rename(folder)
    return folder


def boot(staged, script, scratch, timeout_s):
    """Runs a bash script as root there, and returns the console's text."""
    kernel, initramfs = _kernel(), scratch / "initramfs"
    shutil.copytree(kernel, initramfs / "modules", ignore=shutil.ignore_patterns("vmlinuz*"))
    for name in ("bin", "dev"):
        (initramfs / name).mkdir()
    shutil.copy(shutil.which("busybox"), initramfs / "bin")
    (initramfs / "script").write_text(script)
    (initramfs / "init").write_text(_INIT)
    (initramfs / "init").chmod(0o755)
    pack = "find . | busybox cpio -o -H newc > ../initrd"
    subprocess.run(pack, shell=True, cwd=initramfs, check=True, capture_output=True)

    share = "local,security_model=none,readonly=on,multidevs=remap"
    command = [
        "qemu-system-x86_64",
        "-m",
        "3072",
        "-nic",
        "none",
        "-no-reboot",
        "-display",
        "none",
        # Its clock counts instructions, so a busy host makes no run time out.
        "-icount",
        "shift=2",
        "-kernel",
        next(kernel.glob("vmlinuz-*")),
        "-initrd",
        scratch / "initrd",
        "-append",
        "console=ttyS0 loglevel=2 panic=-1 mitigations=off systemd.show_status=0",
        "-serial",
        f"file:{scratch}/console",
        "-virtfs",
        f"{share},path=/,mount_tag=host",
        "-virtfs",
        f"{share},path={staged},mount_tag=project",
    ]
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        return (scratch / "console").read_text(errors="replace") + "\nthe machine timed out"
    return (scratch / "console").read_text(errors="replace")

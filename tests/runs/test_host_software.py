"""Software that is installed on the host works inside, and the host's secrets stay outside."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sandbin
from tests.support.evidence import unique_name
from tests.support.servers import FEW_LANGUAGES

ROOMY = {
    "wall_clock_ms": "2m",
    "memory_bytes": "1G",
    "pids": 256,
    "open_files": 1024,
    "cpu_percent": 200,
}
TRUSTED = """import javax.net.ssl.*;
class T { public static void main(String[] a) throws Exception {
    var factory = TrustManagerFactory.getInstance("PKIX"); factory.init((java.security.KeyStore) null);
    System.out.print(((X509TrustManager) factory.getTrustManagers()[0]).getAcceptedIssuers().length);
} }"""
# They hold the host's own variables, keys and passwords.
HIDDEN_ON_PURPOSE = (
    "/etc/environment",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/mono/certstore",
)


def test_no_link_in_usr_dangles_only_inside(runner):
    code = "find /usr -xtype l -print0; echo end >&2"
    result = runner.run("bash", code, limits=ROOMY | {"output_bytes": "8M"})
    assert result.stderr.endswith("end\n")
    targets = {os.path.realpath(path) for path in result.stdout.split("\0") if os.path.exists(path)}
    public = {path for path in targets if os.stat(path).st_mode & 0o004}
    assert sorted(path for path in public if not path.startswith(HIDDEN_ON_PURPOSE)) == []


def test_matplotlib_draws_without_a_complaint(runner):
    if runner.run(
        "python", "import importlib.util as u; exit(not u.find_spec('matplotlib'))"
    ).exit_code:
        pytest.skip("matplotlib is not installed for the guests' Python")
    code = "import matplotlib.pyplot as p; p.bar(['ash', 'elm'], [3, 8]); p.savefig('t.png')"
    result = runner.run("python", code, collect=["t.png"], limits=ROOMY)
    assert (result.files[0].content[1:4], "ontconfig" in result.stderr) == (b"PNG", False)


@pytest.mark.needs("fc-match", "openssl", "chromium")
@pytest.mark.parametrize(
    "command",
    [
        "fc-match monospace",
        "chromium --version 2>/dev/null",
        "openssl req -x509 -newkey ed25519 -nodes -keyout k -subj /CN=a 2>/dev/null | openssl x509 -noout -subject",
    ],
)
def test_a_program_says_what_it_says_on_the_host(runner, command, tmp_path):
    host = subprocess.run(
        ["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    result = runner.run("bash", command, limits=ROOMY)
    assert (result.stdout, result.stderr) == (host.stdout, host.stderr)


@pytest.mark.needs("chromium")
def test_chromium_renders_a_page(runner):
    page = "data:text/html,<script>document.write(6*7)</script>"
    result = runner.run(
        "bash",
        f"chromium --headless --no-sandbox --disable-gpu --dump-dom '{page}'",
        limits=ROOMY | {"tmpfs_bytes": "256M"},
    )
    assert "<body>42</body>" in result.stdout, result.stderr


@pytest.mark.needs("java")
def test_java_trusts_the_hosts_authorities(runner, tmp_path):
    with sandbin.Workspaces(tmp_path) as workspaces:
        (workspace := workspaces.create("app")).write("T.java", TRUSTED)
        in_workspace = workspace.run_command("java", ["T.java"]).stdout
    assert int(in_workspace) == int(runner.run("java", TRUSTED, limits=ROOMY).stdout) > 50


def on_another_host(tmp_path, set_up, code):
    """Runs `code` beside sandbin, in a mount namespace where `set_up` has changed /etc and /var."""
    layers = "".join(
        f"mkdir -p up{d} work{d}; mount -t overlay -o lowerdir={d},upperdir=up{d},workdir=work{d} none {d}\n"
        for d in ("/etc", "/var/lib", "/usr/share")
    )
    script = f'mount -t tmpfs none "$PWD"; cd "$PWD"\n{layers}{set_up}\nexec "$0" -c "$1"'
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-ec", script, sys.executable, f"import sandbin\n{code}"],
        cwd=tmp_path,
        env=os.environ | {"SANDBIN_LANGUAGES": FEW_LANGUAGES},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


# What the host sees of a waiting guest's /etc.
LOOK = """
import asyncio, glob, os, subprocess
async def look():
    run = sandbin.stream("bash", "echo -n NAME > /proc/self/comm; echo up; read", close_stdin=False)
    async for event in run:
        if isinstance(event, sandbin.Chunk):
            pid = subprocess.check_output(["pgrep", "-x", "NAME"], text=True).strip()
            subprocess.run(f"grep -rhos 'planted-[a-z-]*' /proc/{pid}/root/etc/", shell=True)
            break
asyncio.run(look())
"""


def write(path, text, mode="644"):
    return f"mkdir -p {os.path.dirname(path)}; printf %s {shlex.quote(text)} > {path}; chmod {mode} {path}\n"


def seen_in_etc(tmp_path, set_up):
    return set(on_another_host(tmp_path, set_up, LOOK.replace("NAME", unique_name())).split())


@pytest.mark.needs("root", "dpkg", "pgrep")
def test_only_what_a_package_of_software_shipped_is_shown(tmp_path):
    def package(name, owns, files):
        rows = "".join(
            f" {path} {hashlib.md5(text.encode()).hexdigest()}\n" for path, text in files.items()
        )
        about = f"Package: {name}\nArchitecture: all\nConffiles:\n{rows}\n"
        written = "".join(write(path, text) for path, text in files.items())
        return f"{written}printf %s {shlex.quote(about)} >> /var/lib/dpkg/status\n" + write(
            f"/var/lib/dpkg/info/{name}.list", f"{owns}\n"
        )

    shipped = {
        f"/etc/tool/{name}": f"planted-{name}"
        for name in ("shipped", "edited", "locked", "closed/inside")
    }
    set_up = package(
        "tool",
        "/usr/bin/tool",
        shipped | {"/etc/tool/key": "planted-key -----BEGIN PRIVATE KEY-----"},
    )
    set_up += package(
        "site-settings", "/usr/share/doc/site-settings/copyright", {"/etc/site": "planted-site"}
    )
    set_up += "echo planted-password >> /etc/tool/edited; chmod 640 /etc/tool/locked; chmod 750 /etc/tool/closed\n"
    for path in ("pip.conf", "npmrc", "gitconfig", "environment", "linked", "ssl/certs/own.pem"):
        set_up += write(f"/etc/{path}", "planted-token")
    set_up += "ln -s /etc/linked /usr/share/linked\n"
    set_up += "printf '[own]\\nname = planted-setting\\ninput_password = planted-password\\n' >> /etc/ssl/openssl.cnf"
    assert seen_in_etc(tmp_path, set_up) == {"planted-shipped", "planted-setting"}


SPEC = """Name: tool
Version: 1
Release: 1
Summary: -
License: MIT
BuildArch: noarch
%description
%install
mkdir -p %{buildroot}/etc/tool %{buildroot}/usr/share/tool
for name in shipped edited; do echo planted-$name > %{buildroot}/etc/tool/$name; done
: > %{buildroot}/usr/share/tool/data
%files
%config /etc/tool/*
/usr/share/tool/data
"""


@pytest.mark.needs("root", "rpmbuild", "pgrep")
def test_rpms_packages_count_too(tmp_path):
    set_up = 'export HOME="$PWD"; rm -f /var/lib/dpkg/status\n' + write("./tool.spec", SPEC)
    set_up += "rpmbuild --quiet -bb tool.spec >&2; rpm -i --nodeps rpmbuild/RPMS/*/tool*.rpm >&2\n"
    assert seen_in_etc(tmp_path, set_up + "echo token >> /etc/tool/edited") == {"planted-shipped"}


FEDORA = """
mkdir -p /etc/pki/tls/certs /etc/pki/ca-trust/extracted/pem /etc/crypto-policies/back-ends /usr/share/crypto-policies
cp /etc/ssl/certs/ca-certificates.crt /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem
ln -s /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem /etc/pki/tls/cert.pem
rm -r /etc/ssl/certs; ln -s ../pki/tls/certs /etc/ssl/certs
echo policy > /usr/share/crypto-policies/java.txt; echo DEFAULT > /etc/crypto-policies/config
ln -s /usr/share/crypto-policies/java.txt /etc/crypto-policies/back-ends/java.config
"""


@pytest.mark.needs("root")
def test_fedoras_authorities_and_policies_are_found(tmp_path):
    code = """
print(sandbin.run("bash", "grep -c BEGIN /etc/pki/tls/cert.pem; cd /etc/crypto-policies; cat config back-ends/*").stdout, end="")
with sandbin.Workspaces("data") as workspaces:
    print(workspaces.create("a", policy="npm").run_command("sh", ["-c", "grep -c BEGIN $SSL_CERT_FILE"]).stdout)"""
    count = Path("/etc/ssl/certs/ca-certificates.crt").read_text().count("BEGIN")
    # A workspace also trusts sandbin's own authority.
    assert on_another_host(tmp_path, FEDORA, code).split() == [
        str(count),
        "DEFAULT",
        "policy",
        str(count + 1),
    ]


@pytest.mark.needs("root")
def test_a_policy_on_a_host_with_no_authorities_is_an_error(tmp_path):
    code = """
with sandbin.Workspaces("data") as workspaces:
    workspace = workspaces.create("a")
    for result in (workspace.run_command("true", policy=policy) for policy in ("deny-all", "npm")):
        print(result.verdict, "ca-certificates" in result.message)"""
    assert (
        on_another_host(tmp_path, "rm -rf /etc/ssl/certs /etc/pki", code)
        == "ok False\nsetup_failed True\n"
    )


SHIM = """#include <string.h>
#include <unistd.h>
int main(int n, char **v) { if (access(STATE, F_OK)) return 9; v[0] = REAL; return execv(v[0], v); }"""


@pytest.mark.needs("c")
@pytest.mark.parametrize(
    "language",
    ["python", *(pytest.param(name, marks=pytest.mark.needs(name)) for name in ("node", "java"))],
)
@pytest.mark.parametrize("place", [os.symlink, shutil.copy], ids=["as mise and snap", "as a copy"])
def test_a_guest_is_found_through_a_binary_shim(runner, language, place, tmp_path):
    """The shim needs its manager's own files, which no guest sees."""
    found = runner._engine.catalog.find(language)
    real = found.toolchain.program
    (tmp_path / "shims").mkdir()
    build = [
        "gcc",
        "-xc",
        "-",
        f'-DREAL="{real}"',
        f'-DSTATE="{__file__}"',
        "-o",
        tmp_path / "manager",
    ]
    subprocess.run(build, input=SHIM, text=True, check=True)
    place(tmp_path / "manager", shim := tmp_path / "shims" / os.path.basename(real))
    with sandbin.Runner(languages={language: {"program": shim}}, limits=ROOMY) as shimmed:
        assert shimmed.run(language, found.entry.hello).stdout == "hello\n"


@pytest.mark.needs("root")
@pytest.mark.parametrize("target", ["/etc/pki/tls/certs", "/usr/share/ca-certificates"])
def test_a_workspace_has_its_bundle_where_the_usual_folder_is_a_link(tmp_path, target):
    set_up = f"""mkdir -p /etc/pki/tls/certs; cp /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt
rm -r /etc/ssl/certs; ln -s {target} /etc/ssl/certs"""
    code = """import os
with sandbin.Workspaces("data") as workspaces:
    print(workspaces.create("a").run_command("grep", ["-q", "BEGIN", "/etc/ssl/certs/ca-certificates.crt"]).verdict)
print(os.path.lexists("/etc/ssl/certs/ca-certificates.crt"))"""
    assert on_another_host(tmp_path, set_up, code) == "ok\nFalse\n"


def test_a_bind_over_the_hosts_authorities_leaves_a_workspace_its_own(tmp_path):
    with sandbin.Workspaces(tmp_path, languages={"python": {"binds": ["/etc/ssl"]}}) as workspaces:
        check = "grep -q BEGIN $NODE_EXTRA_CA_CERTS && grep -q BEGIN $SSL_CERT_FILE"
        assert workspaces.create("a", policy="npm").run_command("sh", ["-c", check]).verdict == "ok"


@pytest.mark.needs("root")
def test_secrets_in_like_names_comments_and_addresses_stay_out(tmp_path):
    set_up = r"""mkdir /etc/services.d; echo CANARY | tee /etc/services.d/run > /etc/services.json
printf '# old = CANARY\n[mine]\nsecret = \\\n CANARY\nproxy = http://u:CANARY@h\nbindpw CANARY\na = 1 # CANARY\n' >> /etc/ssl/openssl.cnf"""
    code = """print(sandbin.run("bash", "grep -rs CANARY /etc; grep -m1 -o ^authorityKeyId /etc/ssl/openssl.cnf").stdout)"""
    assert on_another_host(tmp_path, set_up, code).split() == ["authorityKeyId"]


def test_another_jvm_languages_script_is_its_program(tmp_path):
    script = tmp_path / "bin/tool"
    script.parent.mkdir()
    script.write_text('#!/bin/sh\n[ "$1" = Main.java ] && echo ran')
    for path in (script, tmp_path):
        path.chmod(0o755)
    entry = {
        "like": "java",
        "program": str(script),
        "prepare": [],
        "compile": [],
        "run": ["{program}", "{source}"],
    }
    with sandbin.Runner(languages={"tool": entry}) as runner:
        assert runner.run("tool", "x").stdout == "ran\n"

"""Dockerfiles, built for real, and what a build refuses."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import sandbin
from tests.images.conftest import needs_debian
from tests.images.making import entry, layer, layout
from tests.images.registries import push, registry, skopeo
from tests.support.evidence import eventually, named, unique_name
from tests.workspace.looks import sh

pytestmark = pytest.mark.needs("busybox")


@pytest.fixture
def build(images, tmp_path):
    """Builds a Dockerfile beside some files, and returns the image's name. `log` has its output."""

    def build(dockerfile, files=(), **options):
        for name, content in {"Dockerfile": dockerfile, **dict(files)}.items():
            (path := tmp_path / "context" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        build.log = ""

        def follow(progress):
            build.log += progress.log

        return images.build(unique_name(), tmp_path / "context", on_progress=follow, **options).name

    return build


@pytest.mark.needs("root")
def test_every_instruction(build, on, images):
    dockerfile = r"""# syntax=docker/dockerfile:1
ARG BASE=busybox
FROM ${BASE} AS first
RUN mkdir /out && echo made > /out/file && chown 7:8 /out/file
FROM busybox AS unused
RUN false
from busybox
ARG GIVEN=default KEPT="a b"
ENV ONE=1 TWO="two words" \
    # a comment inside
    THREE=${GIVEN:-none}
ENV OLD the older form
WORKDIR /app
WORKDIR sub
COPY --from=first /out/ /out/
COPY --chown=app:staff --chmod=640 a.txt b*.txt ./
COPY ["with space", "/spaced/"]
ADD pack.tar /added/
RUN echo "$KEPT" > kept; pwd > where
RUN ["/bin/touch", "$ONE"]
SHELL ["/bin/sh", "-xc"]
USER app
RUN id > /tmp/who
"""
    files = {"a.txt": "a", "b1.txt": "b", "with space": "", "pack.tar": layer(entry("in/side"))}
    image = images.get(build(dockerfile, files, args={"GIVEN": "given", "TYPO": ""}))
    assert (image.user, image.working_dir) == ("app", "/app/sub")
    assert {name: text for name, text in image.env.items() if name != "PATH"} == {
        "ONE": "1",
        "TWO": "two words",
        "THREE": "given",
        "OLD": "the older form",
    }
    script = "cd /app/sub; ls . /spaced /added/in; stat -c '%u:%g %a' /out/file a.txt"
    assert sh(on(image.name), f"{script}; cat kept where /tmp/who").split("\n") == [
        *(".:", "$ONE", "a.txt", "b1.txt", "kept", "where", ""),
        *("/added/in:", "side", "", "/spaced:", "with space"),
        *("7:8 644", "1234:50 640", "a b", "/app/sub"),
        *("uid=1234(app) gid=1235(app) groups=50(staff),1235(app)", ""),
    ]
    assert "+ id" in build.log and build.log.count("warning") == build.log.count("ARG TYPO") == 1


@pytest.mark.needs("skopeo")
def test_what_sandbin_does_not_use_is_kept_for_an_export(build, images, tmp_path):
    lines = ["FROM scratch", 'LABEL a="b c"', "EXPOSE 80 53/udp", "VOLUME /data", "CMD echo hi"]
    lines += ['ENTRYPOINT ["run"]', "STOPSIGNAL 9", "HEALTHCHECK --interval=1m30s CMD true"]
    images.export(build("\n".join([*lines, "COPY Dockerfile /"])), tmp_path / "image.tar")
    said = skopeo("inspect", "--config", "--raw", f"oci-archive:{tmp_path}/image.tar")
    assert json.loads(said)["config"] | {"Env": None} == {
        "Env": None,
        "Labels": {"a": "b c"},
        "ExposedPorts": {"80/tcp": {}, "53/udp": {}},
        "Volumes": {"/data": {}},
        "Cmd": ["/bin/sh", "-c", "echo hi"],
        "Entrypoint": ["run"],
        "StopSignal": "9",
        "Healthcheck": {"Test": ["CMD-SHELL", "true"], "Interval": 90 * 10**9},
    }


@pytest.mark.parametrize(
    "save",
    [str.encode, lambda text: text.replace("\n", "\r\n").rstrip().encode("utf-8-sig")],
    ids=["plain", "as on Windows"],
)
def test_here_documents(build, on, save):
    dockerfile = """FROM busybox
ENV A=a
RUN <<END
echo $A > /1
echo $((1 << 2)) >> /1
END
RUN cat <<'ONE' > /2 && cat <<-TWO > /3
$A
ONE
\t$A
\tTWO
RUN <<END
#!/bin/awk -f
BEGIN { print "awk" > "/4" }
END
COPY <<END /5
"$A" \\$A
END
COPY <<"END" /6
$A
END
"""
    said = sh(on(build(save(dockerfile))), "cat /1 /2 /3 /4 /5 /6")
    assert said == 'a\n4\n$A\na\nawk\n"a" $A\n$A\n'


def test_dockerignore(build, on):
    rules = "\ufeff# notes\r\n**/*.log\r\n/secret\r\ndocs\r\n!docs/keep\r\nDocker*\r\n.*"
    names = ("a.log", "in/b.log", "secret", "in/secret", "docs/keep", "docs/drop", "kept")
    name = build("FROM busybox\nCOPY . /c", dict.fromkeys(names, "") | {".dockerignore": rules})
    assert sh(on(name), "find /c -type f | sort") == "/c/docs/keep\n/c/in/secret\n/c/kept\n"


def test_steps_are_cached_until_what_they_depend_on_changes(build, on, images):
    stamp = "head -c 9 /dev/urandom | md5sum >"
    dockerfile = f"FROM busybox\nRUN {stamp} /1 # {unique_name()}\nCOPY a /\nRUN {stamp} /2\n"
    dockerfile += f"ARG B\nRUN {stamp} /3"

    stamps = [None] * 3

    def steps_that_run(content, **options):
        workspace = on(build(dockerfile, {"a": content}, **options))
        before, stamps[:] = [*stamps], sh(workspace, "cat /1 /2 /3").splitlines()
        return [n + 1 for n in range(3) if before[n] != stamps[n]]

    assert [steps_that_run("a"), steps_that_run("a")] == [[1, 2, 3], []]
    assert steps_that_run("a", args={"B": "b"}) == [3]
    assert steps_that_run("b") == [2, 3]
    assert steps_that_run("b", cache=False) == [1, 2, 3]
    assert images.prune() >= 4
    assert steps_that_run("b") == [1, 2, 3]


def test_a_build_goes_on_when_another_replaces_its_cached_step(images, tmp_path):
    first = f"FROM busybox\nRUN head -c 200000 /dev/urandom > /1 # {unique_name()}\n"
    for name, rest in (("slow", "RUN echo waiting; sleep 3\nRUN cp /1 /2"), ("other", "")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "Dockerfile").write_text(first + rest)
    with ThreadPoolExecutor() as pool:
        is_waiting = threading.Event()

        def follow(progress):
            if "waiting\n" in progress.log:
                is_waiting.set()

        slow = pool.submit(images.build, unique_name(), tmp_path / "slow", on_progress=follow)
        assert is_waiting.wait(60)
        other = images.build(unique_name(), tmp_path / "other", cache=False)
        assert slow.result().layers[1] != other.layers[1]


def test_a_copy_reads_nothing_outside_its_folder(build, on, tmp_path):
    (tmp_path / "outside").write_text("the host's")
    (tmp_path / "context").mkdir()
    (tmp_path / "context" / "link").symlink_to(tmp_path)
    for path in ("../outside", "link/outside", f"{tmp_path}/outside"):
        with pytest.raises(sandbin.BadRequest, match=r"line 2 .* there is no"):
            build(f"FROM busybox\nCOPY {path} /")
    assert sh(on(build("FROM busybox\nCOPY . /c")), "readlink /c/link") == f"{tmp_path}\n"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("ONBUILD RUN true", "'ONBUILD' is not supported"),
        ("RUN --mount=type=cache,target=/a true", "RUN --mount is not supported"),
        ("RUN --network=host true", "--network=host is not supported"),
        ("RUN --security=insecure true", "--security is not supported"),
        ("ADD https://example.test/a /", "ADD from a URL"),
        ("COPY --chmod=u+x Dockerfile /", "only an octal mode"),
        ("COPY --chown=absent Dockerfile /", "no user 'absent'"),
        ("COPY Dockerfile Dockerfile /one", "must end with a slash"),
        ("COPY absent* /", "nothing matches"),
        ("FROM --platform=linux/s390x busybox", "not this host's"),
        ("RUN <<END", "has no end"),
        ('ENV A="b', "lacks a closing"),
        ("ENV A=${B/c/d}", "an expansion other than"),
        pytest.param("LABEL" + " a=$PATH$PATH" * 18_000, "too much text", id="many expansions"),
        ("SHELL bash", "JSON list"),
        ("WORKDIR", "needs an argument"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_line(build, line, said):
    with pytest.raises(sandbin.BadRequest, match=f"^line 4 of the Dockerfile: .*{said}"):
        build(f"FROM busybox\n\n# a comment\n{line}")


def test_a_long_line_of_quotes_is_parsed(build):
    with pytest.raises(sandbin.BadRequest, match="line 3"):
        build("FROM busybox\nRUN " + '\\"' * 120_000 + "\nONBUILD a")


def test_steps_together_keep_to_image_bytes(alone, busybox, tmp_path):
    (images := alone(image_bytes="8M").images).import_(busybox, "busybox")
    step = "RUN truncate -s 0 /a; truncate -s 3M /a; touch -d @0 /a\n"
    (context := tmp_path / "context").mkdir()
    (context / "Dockerfile").write_text("FROM busybox\n" + step * 9)
    with pytest.raises(sandbin.BadRequest, match=r"line 4 .* image_bytes"):
        images.build("large", context)


def test_a_failed_step_names_its_line_and_makes_no_image(build, images):
    before = images.list()
    with pytest.raises(sandbin.Conflict, match=r"(?s)line 2 .*code 3.*the cause"):
        build("FROM busybox\nRUN echo the cause >&2; exit 3")
    with pytest.raises(sandbin.Conflict, match=r"line 2 .*time"):
        build("FROM busybox\nRUN sleep 60", limits={"wall_clock_ms": 100})
    assert images.list() == before


def test_a_step_reaches_only_what_its_policy_allows(build, internet):
    fetching = f"wget -qO- http://example.test/{(path := unique_name())}"
    with pytest.raises(sandbin.Conflict, match="policy"):
        build(f"FROM busybox\nRUN {fetching}")
    with pytest.raises(sandbin.Conflict, match="RUN failed"):
        build(f"FROM busybox\nRUN --network=none {fetching}", policy={"domains": ["example.test"]})
    assert not [seen for seen in internet.seen if path in seen.path]
    build(f"FROM busybox\nRUN {fetching}", policy={"domains": ["example.test"]})
    assert "hello from example.test" in build.log


def test_leaving_a_build_ends_its_step(images, tmp_path):
    script = f"echo -n {(name := unique_name())} > /proc/self/comm; echo up; sleep 60; :"
    (tmp_path / "Dockerfile").write_text(f"FROM busybox\nRUN {script}")

    def leave(_):
        if named(name):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        images.build(name, tmp_path, on_progress=leave)
    eventually(lambda: not named(name))


@pytest.mark.needs("docker-registry", "skopeo")
def test_a_missing_base_is_pulled_and_a_target_ends_the_build(build, on, busybox, tmp_path):
    with registry(tmp_path, tmp_path / "storage") as host:
        push(layout(tmp_path / "image", busybox.read_bytes()), f"{host}/base")
        name = build(f"FROM {host}/base AS A\nRUN touch /a\nFROM a\nRUN false", target="a")
    assert sh(on(name), "ls /a") == "/a\n"


def test_an_images_work_folder_is_a_workspaces_first_commit(build, on):
    workspace = on(build("FROM busybox\nWORKDIR /work\nRUN echo one > file"))
    sh(workspace, "echo two > file")
    assert [workspace.read("file", commit) for commit in (1, 2)] == [b"one\n", b"two\n"]


@needs_debian
def test_packages_with_no_dockerfile(images, debian, on):
    image = images.build(unique_name(), base=debian, apt=["tiny"], pip=["tiny"], npm=["tiny"])
    script = """tiny; python3 -c 'import tiny; print(tiny.WORD)'
    node -p 'require("/usr/local/lib/node_modules/tiny")'"""
    assert sh(on(image.name), script) == "from apt\nfrom pypi\nfrom npm\n"


_MODULE = "def clamp(n):\n    return n\n"
_TESTS = """import os, pytest, tiny
from clamping import clamp
@pytest.mark.parametrize("n", range(8))
def test_clamp(n):
    assert clamp(n) == min(n, 3)
def test_the_environment():
    assert (os.getuid(), os.getcwd(), tiny.WORD) == (0, "/testbed", "from pypi")
"""


@needs_debian
@pytest.mark.needs("umoci", "chroot", "unshare")
def test_a_task_gives_the_same_results_in_eight_forks_as_in_a_chroot(
    build, debian, on, images, tmp_path
):
    dockerfile = f"""FROM {debian}
RUN pip install --break-system-packages tiny
WORKDIR /testbed
COPY *.py ./"""
    name = build(dockerfile, {"clamping.py": _MODULE, "test_clamping.py": _TESTS})
    hunk = (
        "--- a/clamping.py\n+++ b/clamping.py\n@@ -2 +2 @@\n-    return n\n+    return min(n, {})\n"
    )
    script = "cd /testbed; patch -p1; python3 -B -m pytest -rA --tb=no | grep '^[PF][A-Z]* '"
    base = on(name)
    commands = [
        base.fork(unique_name()).run_command(
            "sh", ["-c", script], stdin=hunk.format(n), detached=True
        )
        for n in range(8)
    ]
    images.export(name, f"{tmp_path}/export/")
    root = tmp_path / "root"
    subprocess.run(["umoci", "raw", "unpack", "--image", tmp_path / "export", root], check=True)
    in_chroot = f'mount --rbind /dev {root}/dev && exec chroot {root} sh -c "$0"'

    def outside(n):
        (root / "testbed" / "clamping.py").write_text(_MODULE)
        command = ["unshare", "--mount", "sh", "-c", in_chroot, script]
        path = {"PATH": "/usr/sbin:/usr/bin"}
        return subprocess.check_output(command, input=hunk.format(n), text=True, env=path)

    theirs = [outside(n) for n in range(8)]
    assert [command.wait().stdout for command in commands] == theirs
    assert [said.count("PASSED") for said in theirs] == [2, 3, 4, 9, 5, 5, 5, 5]
    assert sh(base, "cat /testbed/clamping.py") == _MODULE

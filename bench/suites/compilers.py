"""A new program each time, in the compiled languages and Ruby, beside the toolchain under bwrap."""

import glob
import tempfile
import time
from collections.abc import Iterator, Sequence

from bench.support.peers import bwrap, run_once
from bench.support.session import Session, each
from sandbin._settings import EngineSettings
from sandbin.cli.support.own_server import own_server
from sandbin.client.load import LoadJob, Sample, printing, saturate
from sandbin.engine.languages.catalog import Catalog

_C = '#include <stdio.h>\nint main(void) { printf("%%d\\n", %d); }'
_CPP = """#include <bits/stdc++.h>
using namespace std;
int main() { vector<int> v{%d, 0, -1}; sort(v.begin(), v.end()); cout << v.back() << endl; }"""
_JAVA = """import java.util.*;
public class Main {
    public static void main(String[] args) {
        List<Integer> numbers = new ArrayList<>(List.of(%d, 0, -1));
        Collections.sort(numbers);
        System.out.println(numbers.get(2));
    }
}"""
_RUBY = "puts [%d, 0, -1].max"
_GO = 'package main\nimport "fmt"\nfunc main() { fmt.Println(%d) }'
_RUST = 'fn main() { println!("{}", %d); }'
# Long enough for a header to be precompiled. Go's one-time build is awaited by its first run.
_WARM_UP_S = 6


def _jobs(language: str, template: str) -> Iterator[LoadJob]:
    """The comment keeps an earlier benchmark's programs from being found in the cache."""
    comment = "#" if language == "ruby" else "//"
    return printing(language, f"{template}\n{comment} {time.time_ns()}\n")


def _measure(
    session: Session,
    title: str,
    jobs: Iterator[LoadJob],
    script: str,
    runs: int,
    target: float,
    options: Sequence[str] = (),
) -> None:
    """The peer runs `script` in a shell, with the toolchain's program as $0."""
    catalog, name = Catalog(EngineSettings()), next(jobs).language
    if not (language := catalog.available.get(name)):
        print(f"| {title} | {catalog.missing[name]} | | | |", flush=True)
        return
    folders = [*language.toolchain.folders, *glob.glob("/etc/java*")]
    folders = [
        folder for folder in folders if not folder.startswith(("/usr/", "/etc/alternatives"))
    ]
    binds = [word for folder in folders for word in ("--ro-bind", folder, folder)]
    script = f"cat > {language.entry.source} && {script}"
    command = bwrap(["/bin/sh", "-c", script, language.toolchain.program], [*binds, *options])

    def plain(job: LoadJob) -> Sample:
        return run_once(command, job._replace(stdin=job.code))

    others = ",".join(f"{other}.enabled=false" for other in ("go", "java") if other != name)
    with own_server(["--languages", others]) as (remote, _):
        plain(next(jobs))
        saturate(remote, jobs, 1, 0)
        saturate(remote, jobs, 1, _WARM_UP_S)
        ours, theirs = session.in_turns(
            (session.warm(jobs, remote), runs), (each(jobs, plain), runs)
        )
    session.times_faster(title, ours, theirs, target)


def c(session: Session) -> None:
    script = '"$0" -O2 -pipe -pthread -o main main.c -lm && exec ./main'
    _measure(session, "C, compile and run", _jobs("c", _C), script, 300, 1.2)


def cpp(session: Session) -> None:
    script = '"$0" -O2 -pipe -pthread -o main main.cpp && exec ./main'
    _measure(session, "C++ with `bits/stdc++.h`", _jobs("cpp", _CPP), script, 40, 2.5)


def java(session: Session) -> None:
    """The peer's JVMs have the flags that are usual for a quick start."""
    script = (
        '"$0" -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -J-XX:-UsePerfData -proc:none Main.java'
        ' && exec "${0%c}" -XX:+UseSerialGC -XX:-UsePerfData Main'
    )
    _measure(session, "Java, compile and run", _jobs("java", _JAVA), script, 60, 4)


def ruby(session: Session) -> None:
    _measure(session, "Ruby", _jobs("ruby", _RUBY), 'exec "$0" main.rb', 300, 5)


def go(session: Session) -> None:
    """The peer keeps one build cache for all its runs, which sandbin's guests may not."""
    with tempfile.TemporaryDirectory() as cache:
        script = (
            'CGO_ENABLED=0 GOCACHE=/cache HOME=/tmp "$0" build -ldflags="-s -w" -o main main.go'
            " && exec ./main"
        )
        options = ["--bind", cache, "/cache"]
        _measure(session, "Go, compile and run", _jobs("go", _GO), script, 60, 2, options)


def rust(session: Session) -> None:
    flags = "--edition=2021 -C opt-level=2 -C codegen-units=2 -C strip=symbols"
    script = f'"$0" {flags} -o main main.rs && exec ./main'
    _measure(session, "Rust, compile and run", _jobs("rust", _RUST), script, 60, 1)

"""Precompiled headers and gold change no answer: each program is also compiled the plain way."""

import os
import re
import shutil
import time

import pytest

import sandbin
from sandbin.engine.compile import prepared
from sandbin.engine.compile.gcc import first_header
from tests.support.evidence import eventually, unique_name

pytestmark = pytest.mark.needs("c", "cpp")

ALL = "#include <bits/stdc++.h>\n"
STREAMS = "#include <iostream>\n"
# Only a compile that is given a header sees their folder.
PROBE = """
#if __has_include("/.sandbin/headers/%s/first.h")
int main() { return 0; }
#else
int main() { return 1; }
#endif
"""

C = {
    "arguments, input and names": """#include <stdio.h>
#include <math.h>
int main(int n, char **v) { double d; scanf("%lf", &d); printf("%s %s %s %f", v[0], v[1], __FILE__, cbrt(d)); return 3; }""",
    "constructors and threads": """#include <pthread.h>
#include <stdio.h>
static __thread int own = 1;
__attribute__((constructor(200))) static void b(void) { puts("b"); }
__attribute__((constructor(101))) static void a(void) { puts("a"); }
__attribute__((destructor)) static void z(void) { printf("%d", own); }
static void *f(void *p) { own = 2; return p; }
int main(void) { pthread_t t; pthread_create(&t, 0, f, 0); pthread_join(t, 0); }""",
    "a warning": "int main(void) { int n = 1 / 0; }",
    "a syntax error": "int main(void) { return }",
    "an undefined function": "int absent(void); int main(void) { return absent(); }",
    "no main": "int n;",
    "the linker's warning": "char *gets(char *); int main(void) { char b[99]; gets(b); }",
    "an executable stack": """int call(int (*volatile f)(void)) { return f(); }
int main(int n, char **v) { int inner(void) { return n + 5; } return call(inner); }""",
    "a text relocation": 'int n; __asm__(".text\\n.quad n"); int main(void) {}',
    "a call into a constant": "const unsigned char c[] = {0xb8, 42, 0, 0, 0, 0xc3}; int main(void) { return ((int (*)(void))c)(); }",
    "a write to a constant": 'int main(void) { *(volatile char *)"a" = 1; }',
    "a write to a table of pointers": 'char *const t[] = {"a"}; int main(void) { *(char *volatile *)t = 0; }',
    "arrays past 2 GiB": "char a[3L << 30], b[9]; int main(int n, char **v) { return a[n] + b[n]; }",
}
CPP = {
    "containers and names": ALL
    + """using namespace std;
int main(int, char **v) { map<string, int> m; string s; while (cin >> s) m[s]++; m[v[1]] = __LINE__ + __COUNTER__;
for (auto &[k, n] : m) cout << k << n; cout << __FILE__ << __BASE_FILE__ << __INCLUDE_LEVEL__ << __cplusplus; }""",
    "an uncaught exception": ALL + "int main() { return std::vector<int>().at(1); }",
    "a failed assertion": ALL + "int main() { assert(1 > 2); }",
    "NDEBUG after the header": STREAMS
    + "#define NDEBUG\n#include <cassert>\nint main() { assert(0); }",
    "a macro before the header": "#define NDEBUG\n"
    + STREAMS
    + "#include <cassert>\nint main() { assert(0); }",
    "the header twice": STREAMS * 2 + "int main() { std::cout << 1; }",
    "static objects": STREAMS
    + 'struct A { A() { std::cout << "a"; } ~A() { std::cout << "z"; } } a; int main() {}',
    "a warning": STREAMS + "int f() {}\nint main() {}",
    "a warning inside the header": STREAMS + "int main() { auto p = &std::uncaught_exception; }",
    "an error inside the header": STREAMS + "struct A {}; int main() { std::cout << A(); }",
    "an undefined function": STREAMS + "int absent(); int main() { return absent(); }",
}
LACKING = [
    "int main() { std::cout << 1; }",
    STREAMS + "int main() { std::map<int, int> m; }",
    "// #include <iostream>\nint main() { std::cout << 1; }",
    "// \\\n#include <iostream>\nint main() { std::cout << 1; }",
    "/*\n#include <iostream>\n*/ int main() { std::cout << 1; }",
]


def headers(cache_dir):
    return sorted(path.parent for path in cache_dir.glob("headers-v1/*/first.h.gch"))


def uses_a_header(runner, cache_dir, start, **options):
    probes = (f"{start}// {unique_name()}{PROBE % folder.name}" for folder in headers(cache_dir))
    return any(runner.run("cpp", probe, **options).exit_code == 0 for probe in probes)


def precompile(runner, cache_dir, start, **options):
    """Asks for a header twice, and returns its folder once it is built."""
    before = set(headers(cache_dir))
    for _ in range(2):
        code = f"{start}int main() {{}} // {unique_name()}"
        assert runner.run("cpp", code, **options).verdict == "ok"
    (folder,) = eventually(lambda: set(headers(cache_dir)) - before, 120)
    return folder


def answer(runner, language, code, **options):
    result = runner.run(language, code, stdin="8 b a b", args=["é"], **options)
    texts = (result.stdout, result.stderr, result.compile.stdout, result.compile.stderr)
    texts = [re.sub(r"/tmp/cc\w+", "…", text) for text in texts]
    return result.verdict, result.exit_code, result.signal, result.compile.exit_code, texts


@pytest.fixture(scope="module")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def fast(cache_dir):
    with sandbin.Runner(cache_dir=cache_dir) as runner:
        for start in (ALL, STREAMS):
            precompile(runner, cache_dir, start)
        yield runner


@pytest.fixture(scope="module")
def plain():
    off = {"shortcuts": False}
    with sandbin.Runner(languages={"c": off, "cpp": off}) as runner:
        yield runner


@pytest.mark.parametrize("what", C)
def test_c_answers_alike(fast, plain, what):
    assert answer(fast, "c", C[what]) == answer(plain, "c", C[what])


@pytest.mark.parametrize("what", CPP)
def test_cpp_answers_alike(fast, plain, what):
    assert answer(fast, "cpp", CPP[what]) == answer(plain, "cpp", CPP[what])


@pytest.mark.parametrize("code", LACKING)
def test_a_program_that_lacks_an_include_does_not_compile(fast, code):
    assert fast.run("cpp", code).verdict == "compile_error"


@pytest.mark.needs("ld.gold")
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="gold is used only on x86-64")
def test_gold_links_only_with_known_options(fast, plain):
    def by_gold(runner, *options):
        code = '#include <stdlib.h>\nint main(void) { return !!system("grep -q note[.]gnu.gold main"); }'
        return runner.run("c", code, compile_args=options).exit_code == 0

    assert (by_gold(fast), by_gold(fast, "-O0", "-std=c11")) == (True, True)
    assert (by_gold(fast, "-static"), by_gold(plain)) == (False, False)


def test_a_header_serves_only_its_own_flags_and_programs(fast, plain, cache_dir):
    assert uses_a_header(fast, cache_dir, "/* a */ // b\r\n" + STREAMS, compile_args=["-O2", "-lm"])
    assert not uses_a_header(fast, cache_dir, STREAMS, compile_args=["-fwrapv"])
    assert not uses_a_header(fast, cache_dir, STREAMS, files={"other.cpp": ""})
    assert not uses_a_header(fast, cache_dir, "#define A\n" + STREAMS)


@pytest.mark.parametrize("flags", ["-O0 -std=gnu++14", "-O0 -std=c++17 -Wl,--as-needed -Wall"])
def test_gcc_reads_the_header_that_was_precompiled_for_a_peers_flags(fast, cache_dir, flags):
    folder = precompile(fast, cache_dir, STREAMS, compile_args=flags.split())
    # gcc reads the text only if it refuses the precompiled form.
    text = folder / "first.h"
    text.write_text("#define TEXT".ljust(text.stat().st_size))
    code = f"{STREAMS}#ifndef TEXT{PROBE % folder.name}#endif"
    assert fast.run("cpp", code, compile_args=flags.split()).exit_code == 0


def test_commands_that_mean_the_same_share_a_header():
    source = STREAMS.encode()
    one = first_header(source, ["g++", "-O2", "-std=c++11", "-O0", "-std=c++17", "-lm"])
    assert one == first_header(source, ["g++", "-std=c++17", "-O0"])
    assert one != first_header(source, ["g++", "-std=c++17", "-O2"])


def test_a_damaged_or_deleted_header_is_not_the_programs_fault(tmp_path):
    with sandbin.Runner(cache_dir=tmp_path) as runner:
        folder = precompile(runner, tmp_path, STREAMS)
        with open(folder / "first.h.gch", "r+b") as file:
            file.seek(1 << 16)
            file.write(b"\xff" * (os.fstat(file.fileno()).st_size - file.tell()))
        assert answer(runner, "cpp", STREAMS + "int main() { std::cout << 1; }")[4][0] == "1"
        shutil.rmtree(folder.parent)
        assert answer(runner, "cpp", STREAMS + "int main() { std::cout << 2; }")[4][0] == "2"


def test_an_engine_with_no_pool_uses_headers_but_builds_none(fast, cache_dir):
    with sandbin.Runner(cache_dir=cache_dir, pool_size=0) as runner:
        assert uses_a_header(runner, cache_dir, STREAMS)
        before = headers(cache_dir)
        for n in range(5):
            runner.run("cpp", f"{STREAMS}int main() {{ return {n}; }}", compile_args=["-O1"])
    assert headers(cache_dir) == before


def old_folder(path, age_days, size=0):
    path.mkdir(parents=True)
    with open(path / "file", "wb") as file:
        file.truncate(size)
    os.utime(path, (then := time.time() - age_days * 86400, then))
    return path


def test_the_least_recently_used_headers_make_room(tmp_path):
    older, newer = (old_folder(tmp_path / f"headers-v1/{n}", n, 150 << 20) for n in (2, 1))
    with sandbin.Runner(cache_dir=tmp_path, cache_bytes="300M") as runner:
        precompile(runner, tmp_path, STREAMS)
        eventually(lambda: not older.exists())
    assert newer.exists()


def test_a_one_time_build_removes_those_that_have_long_been_unused(tmp_path):
    unused = [old_folder(tmp_path / name / "a", 31) for name in ("prepared-v1", prepared.FOLDER)]
    used = old_folder(tmp_path / prepared.FOLDER / "b", 29)
    with sandbin.Runner(cache_dir=tmp_path, languages={"c": {"prepare": ["/bin/true"]}}) as runner:
        assert runner.run("c", "int main(void) {}").verdict == "ok"
    assert [folder.exists() for folder in (*unused, used)] == [False, False, True]

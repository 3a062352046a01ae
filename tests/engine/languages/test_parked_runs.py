"""Parked Ruby and JVMs change no answer: each program also runs with the plain commands."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest

import sandbin
from sandbin.engine.sandbox import pool
from tests.support.evidence import descendants, eventually, unique_name

STDIN = "first\nsécond\n"
LIMITS = {"wall_clock_ms": "1m"}
# Each prints its own command line, which shows the hook.
COMMAND_LINE = {
    "ruby": "print File.read('/proc/self/cmdline')",
    "java": 'class A { public static void main(String[] a) throws Exception { new java.io.FileInputStream("/proc/self/cmdline").transferTo(System.out); System.out.flush(); } }',
}
PARKED_COMPILER = b"-Dsandbin.parked"

RUBY = {
    "nothing": "",
    "names": "p $0, __FILE__, __dir__, __LINE__, $PROGRAM_NAME == __FILE__, self, caller(0), Process.argv0",
    "arguments": "p ARGV, $*, ARGV.map(&:encoding), ARGV.map(&:frozen?), ARGV.map(&:valid_encoding?)",
    "stdin": "p STDIN, STDIN.stat.ftype, STDIN.external_encoding, STDIN.binmode?, STDIN.sync, STDIN.lineno, $., STDIN.gets, $., STDIN.read",
    "a child's stdin": "system('cat'); p File.read('/dev/stdin')",
    "streams": "p STDOUT.sync, STDERR.sync, $stdout.external_encoding, $_, $~, $?, $!",
    "environment": "p ENV.to_a, Dir.pwd, Dir.children('.'), Dir.children('/tmp'), File.stat($0).mode, File.umask",
    "descriptors": "p Dir.children('/proc/self/fd'), File.open($0).fileno, Process.getrlimit(:NOFILE)",
    "what is defined": "p $LOADED_FEATURES, $:, Object.constants.sort, global_variables.sort, local_variables, TOPLEVEL_BINDING.local_variables, private_methods.sort, Thread.list.size, Object.new.object_id",
    "an exception": "def f = raise(ArgumentError, 'é')\n[1].each { f }",
    "a misspelt name": "count = 1\nputs cuont.succ",
    "a syntax error": "puts 1\ndef (",
    "a warning": "A = 1\nA = 2\nif (x = 1) then end",
    "deep recursion": "def f(n) = ($n = n; f(n + 1))\nbegin; f(0); rescue SystemStackError; p $n; end",
    "at_exit and exit": "at_exit { p $!; exit 4 }\nEND { p 1 }\nBEGIN { p 0 }\nexit 3",
    "return": "p 1\nreturn\np 2",
    "a signal": "Process.kill(:TERM, $$); sleep",
    "DATA": "p DATA, DATA.lineno, DATA.pos, DATA.external_encoding, DATA.read\n__END__\né\n",
    "magic comments": "#!/usr/bin/env ruby\n# encoding: iso-8859-1\n# frozen_string_literal: true\np __ENCODING__, 'a'.frozen?, __LINE__",
    "options in the first line": "#!/usr/bin/ruby -w -l\nprint $VERBOSE",
    "another interpreter's first line": "#!/bin/sh\necho 1",
    "a byte order mark": "\ufeffp __LINE__\r\np 'é'\r\n",
    "a long source": "n = 0\n" + "n += 1\n" * 5000 + "p n, __LINE__",
    "libraries": "require 'json'; require 'set'; puts Set[1].to_a.to_json",
    "fork": "Process.wait(fork { p 1; exit 2 }); p $?.exitstatus",
}


def main(body, members=""):
    return f"import java.io.*; import java.util.*;\npublic class Main {{ {members}\npublic static void main(String[] a) throws Exception {{\n{body} }} }}"


JAVA = {
    "what it sees": main("""
        System.out.println(new TreeMap<>(System.getProperties()) + " " + System.getenv() + a.length);
        System.out.println(new TreeSet<>(ModuleLayer.boot().modules().stream().map(Module::getName).toList()));
        var loader = Main.class.getClassLoader();
        System.out.println(loader.getName() + Collections.list(loader.getResources("META-INF/MANIFEST.MF")));
        System.out.println(Main.class.getProtectionDomain().getCodeSource().getLocation());
        System.out.println(Thread.currentThread().getName() + new Thread().getName() + Thread.activeCount());
        System.out.println(List.of(new File(".").list()) + "" + List.of(new File("/tmp").list()));
        System.out.println(Runtime.getRuntime().maxMemory() + " " + new File("/proc/self/fd/8").exists());
        System.out.println(FileDescriptor.class.getDeclaredField("fd").trySetAccessible());"""),
    "stdin": main("""
        System.out.println(new Scanner(System.in).nextLine() + new File("/dev/stdin").isFile());
        new ProcessBuilder("cat").inheritIO().start().waitFor();
        System.exit(3);"""),
    "stack traces": main(
        "Thread.dumpStack(); Runnable r = () -> f(null); r.run();",
        'static { new Error("é").printStackTrace(); } static void f(String s) { s.length(); }',
    ),
    "threads and hooks": main("""
        Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.print("hook")));
        Thread first = Thread.currentThread();
        new Thread(() -> { try { first.join(); } catch (Exception e) {} throw new Error(); }).start();"""),
    "a failed initializer": main("", 'static int n = 1 / Integer.parseInt("0");'),
    "a main that is not public": "class A { static void main(String[] a) {} }",
    "a full heap": main(
        "var kept = new ArrayList<long[]>(); while (true) kept.add(new long[1 << 16]);"
    ),
    "its own command line": main(
        "System.out.print(java.lang.management.ManagementFactory.getRuntimeMXBean().getInputArguments());"
    ),
    "the order of a hash table": main(
        "System.out.print(new HashSet<>(List.of(Thread.State.values())));"
    ),
    "warnings": main("List l = new ArrayList(); l.add(new Integer(1));"),
    "errors": main('int é = "a"; absent();'),
    "the throw-away class": main("Rehearsal.main(a);"),
    "no main": "class A {}",
}


def answer(runner, language, code, **options):
    result = runner.run(language, code, **{"stdin": STDIN, **options})
    texts = [result.stdout, result.stderr]
    if result.compile:
        texts += [result.compile.stdout, result.compile.stderr, str(result.compile.exit_code)]
    texts = [re.sub(r"0x[0-9a-f]{6,}", "…", text) for text in texts]
    return result.verdict, result.exit_code, result.signal, texts


def is_parked(runner, language, **options):
    result = runner.run(language, COMMAND_LINE[language], **options)
    assert result.verdict == "ok", result
    return "/.sandbin/" in result.stdout


def processes_with(word):
    found = set()
    for pid in descendants(os.getpid()):
        with contextlib.suppress(OSError):
            if word in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.add(pid)
    return found


def park_a_compiler(runner):
    """Returns the pids of the parked compilers, once there are any."""
    for _ in range(2):
        runner.run("java", f"class A {{}} // {unique_name()}")
    # The first one is the trial's, which may not have ended yet.
    first = eventually(lambda: processes_with(PARKED_COMPILER))
    eventually(lambda: not first <= processes_with(PARKED_COMPILER))
    return eventually(lambda: processes_with(PARKED_COMPILER))


def open_runner(name, **settings):
    return sandbin.Runner(languages={name: settings}, limits=LIMITS)


@pytest.fixture(scope="module")
def rubies():
    with open_runner("ruby") as fast, open_runner("ruby", shortcuts=False) as plain:
        yield fast, plain


@pytest.mark.needs("ruby")
@pytest.mark.parametrize("what", RUBY)
def test_ruby_answers_alike(rubies, what):
    fast, plain = rubies
    for options in ({"args": ["é", "", "-w"]}, {"buffered": True}):
        eventually(lambda options=options: is_parked(fast, "ruby", **options))
        expected = answer(plain, "ruby", RUBY[what], **options)
        assert answer(fast, "ruby", RUBY[what], **options) == expected


@pytest.mark.needs("ruby")
async def test_a_parked_ruby_converses_through_a_pipe(rubies):
    fast, _ = rubies
    eventually(lambda: is_parked(fast, "ruby"))
    run = fast.stream("ruby", "print '?'; print gets, STDIN.stat.ftype", close_stdin=False)
    async for event in run:
        if isinstance(event, sandbin.Chunk) and "?" in event.text:
            await run.send("é\n")
    assert event.result.stdout == "?é\nfifo"


@pytest.mark.needs("ruby")
@pytest.mark.parametrize(
    "options",
    [
        {"env": {"RUBYOPT": "-w"}},
        {"files": {".gemrc": ""}},
        {"limits": {"memory_bytes": "32M"}},
        {"start": "fresh"},
    ],
)
def test_a_run_that_a_parked_ruby_might_not_suit_starts_anew(rubies, options):
    fast, _ = rubies
    eventually(lambda: is_parked(fast, "ruby"))
    assert not any(is_parked(fast, "ruby", **options) for _ in range(5))


@pytest.mark.needs("ruby")
@pytest.mark.parametrize(
    "settings", [{"shortcuts": False}, {"run": ["{program}", "-W0", "{source}"]}]
)
def test_an_operators_own_command_is_run_as_it_is(settings):
    with open_runner("ruby", **settings) as runner:
        assert not any(is_parked(runner, "ruby") for _ in range(8))


@pytest.mark.needs("ruby")
def test_a_ruby_that_fails_its_trial_starts_anew(tmp_path, caplog):
    (script := tmp_path / "bin/ruby").parent.mkdir()
    script.write_text(f'#!/bin/sh\ncase $1 in -r*) exit 1;; esac\nexec {shutil.which("ruby")} "$@"')
    for path in (script, tmp_path):
        path.chmod(0o755)
    with sandbin.Runner(languages={"ruby": {"program": str(script), "locate": []}}) as runner:
        eventually(lambda: is_parked(runner, "ruby") or "starting cold" in caplog.text)
        assert not is_parked(runner, "ruby")


@pytest.mark.needs("java")
def test_jvms_come_with_demand_and_leave_after_it(serve, monkeypatch):
    server = serve("--languages", "java.enabled=yes")
    assert server.run(main(""), "java")["verdict"] == "ok"
    eventually(lambda: not processes_with(b"/java\0"), 10)
    monkeypatch.setattr(pool, "_IDLE_S", 5)
    with open_runner("java") as runner:
        park_a_compiler(runner)
        eventually(lambda: is_parked(runner, "java"))
        eventually(lambda: processes_with(b"-javaagent"))
        eventually(lambda: not processes_with(b"/java\0"))


@pytest.fixture(scope="module")
def jvms():
    with open_runner("java") as fast, open_runner("java", shortcuts=False) as plain:
        park_a_compiler(fast)
        yield fast, plain


@pytest.mark.parametrize("what", JAVA)
@pytest.mark.needs("java")
def test_java_answers_alike(jvms, what):
    fast, plain = jvms
    eventually(lambda: is_parked(fast, "java"))
    compilers = eventually(lambda: processes_with(PARKED_COMPILER))
    got = answer(fast, "java", JAVA[what])
    assert not compilers <= processes_with(PARKED_COMPILER), "no parked compiler was used up"
    assert got == answer(plain, "java", JAVA[what])


@pytest.mark.needs("java")
def test_arguments_options_and_more_sources_reach_the_program(jvms):
    fast, plain = jvms
    code = main("List l = new ArrayList(); System.out.print(List.of(a) + lib.B.NAME);")
    files = {"lib/B.java": 'package lib; public class B { public static String NAME = "b"; }'}
    for options in ({"args": ["é", ""]}, {"compile_args": ["-Xlint:all"]}):
        expected = answer(plain, "java", code, files=files, **options)
        assert expected[0] == "ok"
        assert answer(fast, "java", code, files=files, **options) == expected


@pytest.mark.needs("java")
def test_parked_jvms_outlast_a_deleted_cache(jvms, cache_home):
    fast, _ = jvms
    eventually(lambda: is_parked(fast, "java"))
    for built in cache_home.glob("sandbin/prepared-v2/*/Build.class"):
        shutil.rmtree(built.parent)
    assert fast.run("java", main("System.out.print(7);")).stdout == "7"

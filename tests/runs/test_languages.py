"""Each language for real, at default limits."""

import pytest

import sandbin
from sandbin._settings import EngineSettings
from sandbin.engine.languages.catalog import read_entries

# Each prompts without flushing, reads a line, prints its argument and a second file's value, and exits 3.
PROGRAMS = {
    "cpp": (
        '#include <iostream>\n#include <thread>\nint other();\nint main(int, char **v) { std::string s; std::cout << "? "; std::cin >> s;'
        ' std::thread([&] { std::cout << s << v[1] << other() << "\\n"; }).join(); return 3; }',
        {"lib/other.cc": "int other() { return 7; }"},
    ),
    "rust": (
        'mod other; fn main() { println!("? "); let mut s = String::new(); std::io::stdin().read_line(&mut s).unwrap();'
        ' println!("{}{}{}", s.trim(), std::env::args().nth(1).unwrap(), other::N); std::process::exit(3) }',
        {"other.rs": "pub const N: u8 = 7;"},
    ),
    "java": (
        'public class Any { public static void main(String[] a) { System.out.print("? ");'
        " System.out.println(new java.util.Scanner(System.in).next() + a[0] + lib.Other.N); System.exit(3); } }",
        {
            "lib/Other.java": "package lib; public class Other { public static int N = 7; public static void main(String[] a) {} }"
        },
    ),
    "ruby": (
        "require './other'; print '? '; puts STDIN.gets.chomp + ARGV[0] + N; exit 3",
        {"other.rb": "N = '7'"},
    ),
    "perl": (
        "require './other.pl'; print '? '; chomp($_ = <STDIN>); print \"$_$ARGV[0]$N\\n\"; exit 3",
        {"other.pl": "$N = 7;"},
    ),
    "go": (
        'package main\nimport ("fmt"; "os")\nfunc main() { var s string; fmt.Print("? "); fmt.Scan(&s); fmt.Println(s + os.Args[1] + n); os.Exit(3) }',
        {"other.go": 'package main\nconst n = "7"'},
    ),
}
CHURN = {
    "java": "class A { public static void main(String[] a) { var kept = new byte[40][]; for (int n = 0; n < 1000; n++) kept[n % 40] = new byte[1 << 20]; System.out.print(Runtime.getRuntime().availableProcessors()); } }",
    "node": "const kept = []; for (let n = 0; n < 1200; n++) kept[n % 80] = new Array(50000).fill(n); process.stdout.write('1')",
    "go": 'package main\nimport "runtime"\nvar kept [70][]byte\nfunc main() { for n := 0; n < 500; n++ { b := make([]byte, 1<<20); for i := 0; i < len(b); i += 4096 { b[i] = 1 }; kept[n%70] = b }; print(runtime.GOMAXPROCS(0)) }',
}


def each(names):
    return pytest.mark.parametrize(
        "language", [pytest.param(n, marks=pytest.mark.needs(n)) for n in names]
    )


@each(PROGRAMS)
async def test_a_conversation_with_arguments_and_a_second_file(runner, language):
    code, files = PROGRAMS[language]
    run = runner.stream(language, code, files=files, args=["-a"], close_stdin=False)
    async for event in run:
        if isinstance(event, sandbin.Chunk) and "?" in event.text:
            await run.send("é\n")
    assert (event.result.exit_code, event.result.stdout.split()) == (3, ["?", "é-a7"]), event.result


@each(["cpp", "rust", "java", "ruby", "perl"])
def test_the_example_runs_as_windows_saves_it_and_a_broken_program_says_where(runner, language):
    example = read_entries(EngineSettings())[language].example
    result = runner.run(language, "\ufeff" + example.replace("\n", "\r\n"))
    assert (result.verdict, result.stderr, len(result.stdout) > 20) == ("ok", "", True)
    broken = runner.run(language, "}{ (")
    assert (broken.verdict in ("error", "compile_error"), "ain." in broken.stderr) == (True, True)


@each(CHURN)
def test_a_collected_heap_keeps_within_the_memory_limit(runner, language):
    result = runner.run(language, CHURN[language], limits={"wall_clock_ms": "1m"})
    assert (result.verdict, result.stdout + result.stderr) == ("ok", "1")


@pytest.mark.needs("node", "java")
def test_heaps_and_threads_follow_the_runs_limits(runner):
    code = 'class A { public static void main(String[] a) { var r = Runtime.getRuntime(); System.out.print(r.availableProcessors() + " " + (r.maxMemory() >> 20)); } }'
    cores, heap_mib = runner.run(
        "java", code, limits={"memory_bytes": "512M", "cpu_percent": 300}
    ).stdout.split()
    assert (cores, 400 < int(heap_mib) < 512) == ("3", True)
    code = "console.log(require('v8').getHeapStatistics().heap_size_limit >> 20)"
    small, large = (
        int(runner.run("node", code, limits={"memory_bytes": size}).stdout)
        for size in ("128M", "512M")
    )
    assert large - small == 448 - 80
    code = "import numpy, os; numpy.ones((300, 300)) @ numpy.ones((300, 300)); print(os.environ['OPENBLAS_NUM_THREADS'], len(os.listdir('/proc/self/task')) <= 2)"
    assert [runner.run("python", code, limits={"cpu_percent": n}).stdout for n in (100, 200)] == [
        "1 True\n",
        "2 True\n",
    ]


@pytest.mark.needs("java")
@pytest.mark.parametrize(
    "code",
    [
        "package a.b; /* class Main */ class First {} public class Second { static class In { public static void main(String[] x) {} } public static void main(String... x) { System.out.print(1); } }",
        "interface Outer { class Inner { public static void main(String[] x) { System.out.print(1); } } }",
    ],
)
def test_a_java_class_may_have_any_name(runner, code):
    assert runner.run("java", code).stdout == "1"


@pytest.mark.needs("cpp")
def test_deep_recursion_fits_the_default_stack_and_the_limit_moves_it(runner):
    code = "#include <cstdlib>\nint down(int n) { volatile char pad[16] = {}; return n ? down(n - 1) + pad[0] : 0; }\nint main(int, char **v) { return down(atoi(v[1])); }"
    cases = [
        {"args": ["1000000"]},
        {"args": ["1000000"], "limits": {"stack_bytes": "8M"}},
        {"args": ["5000000"], "limits": {"memory_bytes": "512M"}},
        {"args": ["5000000"], "limits": {"memory_bytes": "512M", "stack_bytes": "400M"}},
    ]
    assert [case.signal for case in runner.run("cpp", code, cases=cases).cases] == [
        None,
        "SIGSEGV",
        "SIGSEGV",
        None,
    ]
    code = "import resource; print(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20)"
    assert runner.run("python", code, limits={"stack_bytes": "2M"}).stdout == "2\n"


@pytest.mark.needs("java")
@pytest.mark.parametrize(
    "body", ["try { f(); } catch (StackOverflowError e) {}", "var large = new int[15_000_000];"]
)
def test_javas_stack_and_a_large_array_fit_its_default_memory(runner, body):
    code = (
        "class A { static int f() { return f() + 1; } public static void main(String[] a) { %s } }"
    )
    assert runner.run("java", code % body, limits={"wall_clock_ms": "1m"}).verdict == "ok"


@pytest.mark.needs("c")
def test_a_program_built_with_asan_runs(runner):
    assert runner.run("c", "int main(void) {}", compile_args=["-fsanitize=address"]).verdict == "ok"

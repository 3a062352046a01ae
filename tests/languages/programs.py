"""The same few programs in each on-demand language."""

from typing import NamedTuple


class Programs(NamedTuple):
    add: str  # prints the number on stdin plus the one that is its argument
    broken: str  # does not parse
    spin: str
    hoard: str  # keeps all that it allocates, until it is stopped
    full: str | None  # what its runtime says when its own heap is full
    check: str  # a checker that accepts the output 5
    churn: str | None = None  # allocates 400 MiB or more, keeps up to 30, and prints "done"


PROGRAMS = {
    "typescript": Programs(
        "import * as fs from 'fs'; const n: number = +fs.readFileSync(0, 'utf8'); console.log(n + +process.argv[2])",
        "let = = (",
        "for (;;) {}",
        "const kept: number[][] = []; for (;;) kept.push(new Array(100000).fill(1))",
        "heap out of memory",
        "process.exit(+require('fs').readFileSync(process.argv[3], 'utf8') === 5 ? 0 : 1)",
        "const kept: number[][] = []; for (let n = 0; n < 1200; n++) kept[n % 80] = new Array(50000).fill(n); console.log('done')",
    ),
    "csharp": Programs(
        "using System; class A { static void Main(string[] a) { Console.WriteLine(System.Numerics.BigInteger.Parse(Console.ReadLine()) + int.Parse(a[0])); } }",
        "class {",
        "class A { static void Main() { for (;;) {} } }",
        "class A { static void Main() { var kept = new System.Collections.Generic.List<string>(); for (;;) kept.Add(new string('x', 100000)); } }",
        "OutOfMemoryException",
        "class A { static int Main(string[] a) { return int.Parse(System.IO.File.ReadAllText(a[1])) == 5 ? 0 : 1; } }",
        "class A { static void Main() { var kept = new string[30]; for (int n = 0; n < 500; n++) kept[n % 30] = new string('x', 1 << 19); System.Console.WriteLine(\"done\"); } }",
    ),
    "kotlin": Programs(
        "fun main(a: Array<String>) { println(readLine()!!.toInt() + a[0].toInt()) }",
        "fun main( {",
        "fun main() { while (true) {} }",
        "fun main() { val kept = ArrayList<ByteArray>(); while (true) kept.add(ByteArray(100000)) }",
        "OutOfMemoryError",
        'fun main(a: Array<String>) { check(java.io.File(a[1]).readText().trim() == "5") }',
        'fun main() { val kept = arrayOfNulls<ByteArray>(30); for (n in 0..499) kept[n % 30] = ByteArray(1 shl 20); println("done") }',
    ),
    "php": Programs(
        "<?php echo (int) fgets(STDIN) + $argv[1], PHP_EOL;",
        "<?php function (",
        "<?php for (;;);",
        "<?php for (;;) $kept[] = str_repeat('x', 100000 + count($kept ?? []));",
        None,
        "<?php exit((int) file_get_contents($argv[2]) === 5 ? 0 : 1);",
    ),
    "pypy": Programs(
        "import sys; print(int(input()) + int(sys.argv[1]))",
        "def (",
        "while True: pass",
        "kept = []\nwhile True: kept.append([1] * 100000)",
        "MemoryError",
        "import sys; sys.exit(int(open(sys.argv[2]).read()) != 5)",
        "kept = [0] * 30\nfor n in range(500): kept[n % 30] = [n] * 131072\nprint('done')",
    ),
    "sql": Programs(
        "create table input (n);\n.import /dev/stdin input\nselect n + arg from input, argv;",
        "selec 1;",
        "with recursive t(n) as (select 1 union all select n + 1 from t) select count(*) from t;",
        "create table kept as with recursive t(n) as (select 1 union all select n + 1 from t) select randomblob(100000) from t;",
        None,
        "create table verdict (n check (n = 5)); insert into verdict values (cast(readfile('output') as integer));",
    ),
    "lua": Programs(
        "print(io.read('n') + tonumber(arg[1]))",
        "function (",
        "while true do end",
        "local kept = {} while true do kept[#kept + 1] = ('x'):rep(100000) end",
        None,
        "assert(io.open(arg[2]):read('n') == 5)",
        "local kept = {} for n = 1, 500 do kept[n % 30] = ('x'):rep(1 << 20) end print('done')",
    ),
    "r": Programs(
        "cat(scan(file('stdin'), quiet = TRUE) + as.numeric(commandArgs(TRUE)[1]), fill = TRUE)",
        "f <- ) (",
        "repeat {}",
        "kept <- list(); repeat kept[[length(kept) + 1]] <- runif(100000)",
        "vector memory",
        "stopifnot(scan(commandArgs(TRUE)[2], quiet = TRUE) == 5)",
        "kept <- list(); for (n in 1:500) kept[[n %% 30 + 1]] <- numeric(131072); cat('done\\n')",
    ),
    "haskell": Programs(
        "import System.Environment\nmain = do { n <- readLn; [a] <- getArgs; print (n + read a :: Int) }",
        "main = = (",
        "import Control.Monad\nmain = forever (return ()) :: IO ()",
        "main = let kept = [1 :: Integer ..] in print (length kept) >> print (sum kept)",
        "Heap exhausted",
        'import System.Exit\nmain = readFile "output" >>= \\s -> if read s == (5 :: Int) then exitSuccess else exitFailure',
        'import Data.List\nmain = sum [sum (sort [n, n - 1 .. 1]) | n <- [300000 .. 300020 :: Int]] `seq` putStrLn "done"',
    ),
    "ocaml": Programs(
        'let () = Scanf.scanf " %d" (fun n -> Printf.printf "%d\\n" (n + int_of_string Sys.argv.(1)))',
        "let let (",
        "let () = while true do () done",
        "let rec grow kept = grow (Bytes.make 100000 'x' :: kept)\nlet () = grow []",
        None,
        'let () = exit (if input_line (open_in Sys.argv.(2)) = "5" then 0 else 1)',
        "let kept = Array.make 30 Bytes.empty\nlet () = for n = 0 to 499 do kept.(n mod 30) <- Bytes.make 1000000 'x' done; print_endline \"done\"",
    ),
    "pascal": Programs(
        "uses sysutils, math; var n: longint; begin readln(n); writeln(max(0, n + strtoint(paramstr(1)))) end.",
        "begin ( end",
        "begin while true do end.",
        "var p: pointer; begin while true do begin getmem(p, 100000); fillchar(p^, 100000, 1) end end.",
        None,
        "var f: text; n: longint; begin assign(f, paramstr(2)); reset(f); read(f, n); halt(ord(n <> 5)) end.",
    ),
    "fortran": Programs(
        "character(9) :: a\nread *, n\ncall get_command_argument(1, a)\nread (a, *) m\nprint '(i0)', n + m\nend",
        "print (\nend",
        "do\nend do\nend",
        "integer, pointer, volatile :: p(:)\ndo\nallocate(p(100000))\np = 1\nend do\nend",
        None,
        "open (10, file='output')\nread (10, *) n\nif (n /= 5) stop 1\nend",
    ),
    "scala": Programs(
        "object Any { def main(a: Array[String]): Unit = println(scala.io.StdIn.readInt() + a(0).toInt) }",
        "object { (",
        "object A { def main(a: Array[String]): Unit = while (true) {} }",
        "object A { def main(a: Array[String]): Unit = { var kept = List[Array[Byte]](); while (true) kept ::= new Array[Byte](100000) } }",
        "OutOfMemoryError",
        'object A { def main(a: Array[String]): Unit = assert(scala.io.Source.fromFile(a(1)).mkString.trim == "5") }',
        'object A { def main(a: Array[String]): Unit = { val kept = new Array[Array[Byte]](30); for (n <- 0 until 500) kept(n % 30) = new Array[Byte](1 << 20); println("done") } }',
    ),
    "d": Programs(
        "import std.stdio, std.conv, std.string; void main(string[] a) { writeln(readln.strip.to!int + a[1].to!int); }",
        "void main( {",
        "void main() { for (;;) {} }",
        "void main() { char[][] kept; for (;;) kept ~= new char[100000]; }",
        None,
        'import std.file; int main(string[] a) { return readText(a[2]) != "5\\n"; }',
        'import std.stdio; void main() { char[][30] kept; foreach (n; 0 .. 500) kept[n % 30] = new char[1 << 20]; writeln("done"); }',
    ),
    "lisp": Programs(
        '(format t "~d~%" (+ (read) (parse-integer (second sb-ext:*posix-argv*))))',
        "(print (",
        "(loop)",
        "(defvar *kept* nil) (loop (push (make-array 100000 :initial-element 1) *kept*))",
        "Heap exhausted",
        '(with-open-file (f "output") (assert (= (read f) 5)))',
        '(defvar *kept* (make-array 3)) (dotimes (n 500) (setf (aref *kept* (mod n 3)) (make-array 131072 :initial-element n))) (write-line "done")',
    ),
    "elixir": Programs(
        'IO.puts(String.to_integer(String.trim(IO.gets(""))) + String.to_integer(hd(System.argv())))',
        "def ) (",
        "Stream.run(Stream.cycle([1]))",
        'Enum.map(Stream.cycle([1]), fn _ -> :binary.copy("x", 100000) end)',
        None,
        '"5\\n" = File.read!(Enum.at(System.argv(), 1))',
        'Enum.reduce(1..500, %{}, fn n, kept -> Map.put(kept, rem(n, 10), :binary.copy("x", 1000000)) end); IO.puts("done")',
    ),
}

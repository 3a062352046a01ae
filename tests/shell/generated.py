"""Seeded trees of files, and commands that GNU's tools and the shell should answer alike."""

import functools
import shlex

FOLDERS = ["d", "d/sub", "e", "empty", "with space"]
FILES = [
    "a.txt",
    "b.txt",
    "c.md",
    ".hidden",
    "d/a.txt",
    "d/B.md",
    "d/sub/deep.txt",
    "d-x",
    "e/é.txt",
    "with space/f g",
]
WORDS = [
    "a",
    "ab",
    "abc",
    "b",
    "Ab",
    "foo",
    "Foo",
    "foobar",
    "bar",
    "x_y",
    "é",
    "É",
    "10",
    "9",
    "-3",
    "2.5",
    "a.b",
    "a*b",
    "(x)",
    "a+b",
    "[1]",
    "a,b",
    "$",
    "\\",
    "日本",
]


def text(chance):
    lines = [
        chance.choice([" ", " ", "  ", "\t", ","]).join(
            chance.choices(WORDS, k=chance.randint(0, 4))
        )
        for _ in range(chance.choice([0, 1, 3, 8, 14, 25]))
    ]
    lines += lines[-2:-1] * chance.randint(0, 3)
    return "\n".join(lines) + "\n" * (bool(lines) and chance.random() < 0.8)


def tree(chance):
    return {name: text(chance) for name in FILES}


class Commands:
    def __init__(self, chance):
        self.chance, self.pick = chance, chance.choice

    def some(self, options, most=3):
        return " ".join(self.chance.sample(options, self.chance.randint(0, most)))

    def number(self):
        return self.pick([0, 1, 1, 2, 3, 5, 12, 40])

    def file(self):
        return "missing" if self.chance.random() < 0.05 else shlex.quote(self.pick(FILES))

    def files(self):
        return self.pick(
            [
                self.file(),
                self.file(),
                f"{self.file()} {self.file()}",
                "*.txt",
                "d/*.[mt]*",
                "?/a.*",
                "{a,b}.txt",
                "*.none",
            ]
        )

    def expression(self, extended, depth=0):
        mark, atoms = "" if extended else "\\", []
        for _ in range(self.chance.randint(1, 3)):
            atom = self.pick(
                [
                    "a",
                    "b",
                    "o",
                    "foo",
                    "ab",
                    "F",
                    "é",
                    ".",
                    " ",
                    "[a-c]",
                    "[^a ]",
                    "[0-9]",
                    "[[:alpha:]]",
                    "[[:space:]]",
                    "[].]",
                    "\\.",
                    "\\*",
                    "\\w",
                    "\\s",
                    "\\[",
                    "\\$",
                    ",",
                    "(" if mark else "\\(",
                    "+" if mark else "\\+",
                ]
            )
            if depth < 2 and self.chance.random() < 0.15:
                atom = f"{mark}({self.expression(extended, depth + 1)}{mark})"
            repeats = ["*", f"{mark}+", f"{mark}?", f"{mark}{{2{mark}}}", f"{mark}{{1,2{mark}}}"]
            atoms.append(atom + (self.pick(repeats) if self.chance.random() < 0.3 else ""))
        if not depth:
            atoms = [
                self.pick(["", "", "", "", "^", "\\b", "\\<"]),
                *atoms,
                self.pick(["", "", "", "", "$", "\\>"]),
            ]
        other = (
            f"{mark}|{self.expression(extended, depth + 1)}"
            if depth < 2 and self.chance.random() < 0.2
            else ""
        )
        return "".join(atoms) + other

    def pattern(self):
        kind = self.pick(["", "", "-E", "-F"])
        written = self.pick(WORDS) if kind == "-F" else self.expression(kind == "-E")
        return f"{kind} -e {shlex.quote(written)}"

    def grep(self):
        flags = self.some(
            ["-i", "-n", "-l", "-c", "-v", "-w", "-x", "-h", "-H", "-q", "-m 2", "-L"]
        )
        flags = flags.replace("-l", "") if "-L" in flags else flags
        flags = flags.replace("-h", "") if "-H" in flags else flags
        around = self.pick(
            ["", "", "", "-A 1", "-B2", "-C 1", "-A0", "-A 2 -B 1", "-o" * ("-w" not in flags)]
        )
        return f"grep {flags} {around} {self.pattern()}"

    def address(self, extended):
        def one():
            return self.pick(
                [self.number() + 1, self.number() + 1, "$", f"/{self.expression(extended)}/"]
            )

        return self.pick([f"{one()}", f"{one()},{one()}", f"{one()},+2", f"{one()}!"])

    def sed(self):
        extended, edits = self.chance.random() < 0.4, []
        for _ in range(self.pick([1, 1, 2])):
            new = self.pick(["", "X", "<&>", "\\&", "\\/", "a\\nb"])
            replace = (
                f"s/{self.expression(extended)}/{new}/{self.pick(['', 'g', 'g', '2', 'p', 'gI'])}"
            )
            swap = "s/([a-z]+) +(.*)/\\2-\\1/" if extended else "s|\\(.\\)\\(o*\\)|\\2\\1|g"
            at = self.address(extended)
            edits.append(
                self.pick(
                    [
                        replace,
                        replace,
                        swap,
                        at + replace,
                        f"{at}p",
                        f"{at}d",
                        f"{at}=",
                        f"{self.number() + 1}q",
                        f"{at}a new",
                        f"{at}i\\  new",
                        f"{at}c new",
                        f"{at}{{p;p}}",
                    ]
                )
            )
        scripts = " ".join(f"-e {shlex.quote(edit)}" for edit in edits)
        return f"sed {self.some(['-n'], 1)} {'-E' * extended} {scripts}"

    def filter(self):
        return self.pick(
            [
                self.grep,
                self.grep,
                self.sed,
                self.sed,
                lambda: f"sed -n '{self.number() + 1},{self.number() + 1}p'",
                lambda: f"cat {self.some(['-n'], 1)}",
                lambda: (
                    f"head {self.pick(['-n ', '-n', '-', '-n -', '-c ', '-c -'])}{self.number()}"
                ),
                lambda: (
                    f"tail {self.pick(['-n ', '-n', '-n +', '-c ', '-c +'])}{self.number() + 1}"
                ),
                lambda: self.pick(["head", "tail"]),
                lambda: f"wc {self.some(['-l', '-w', '-c', '-m'])}",
                lambda: (
                    f"sort {self.some(['-r', '-n', '-u', '-f', '-s', '-k2', '-k 2,2nr', '-t,', '-k1,1'])}"
                ),
                lambda: (
                    "cut " + self.pick(["-d, -f1", "-d ' ' -f 2-", "-f1,3", "-c 1-", "-sd, -f-2,2"])
                ),
            ]
        )()

    def find(self):
        tests = [
            "-name '*.txt'",
            "-iname 'b*'",
            "-type f",
            "-type d",
            "-empty",
            "! -name 'a*'",
            "-path '*/sub/*'",
            "-type f -size +20c",
            "\\( -name '?' -o -name '*.md' \\)",
            "-name d -prune -o -print",
        ]
        depth = self.pick(["", "", "-maxdepth 1", "-mindepth 2", "-maxdepth 0", "-maxdepth 2"])
        return f"find {self.pick(['', '.', 'd', 'd/', 'd e', 'a.txt', 'missing'])} {depth} {self.some(tests, 2)}"

    def printing(self):
        words = [
            "'a  b'",
            '"it\'s"',
            "a\\ b",
            '"q\\"\\$x\\\\"',
            "''",
            "'a\\tb\\n'",
            "$'x\\ty\\x41'",
            "*.md",
            "'*'",
            "d/*/",
            "{1..3}",
            "x{a,b{c,d}}",
            "é",
            "a#b",
            "-n",
            "'\\0101\\c.'",
            "[",
            ".*n",
            "{}",
        ]
        formats = ["'%s\\n'", "'%s-%s\\n'", "'[%5s|%-4s|%.2s]'", "'100%%\\n'", "'%b\\101'"]
        return self.pick(
            [
                f"echo {self.pick(['', '', '-n', '-e', '-ne'])} {self.some(words)}",
                f"printf {self.pick(formats)} {self.some(words[:-4])}",
                f"printf '%d %03d %x %5.2f\\n' {self.some(['7', '-2', '0x1f', '010', 'x'])}",
                f"cat <<< {self.pick(words[:7])}",
                f"cat <<{self.pick(['EOF', chr(39) + 'EOF' + chr(39), '-EOF'])} | {self.filter()}\n\tfoo \\$ \\\\ \\n 'a'\n\nb\nEOF\n",
            ]
        )

    def source(self):
        places = ["", "d", "d/", "d e", "a.txt d", "missing", "missing d", "*.txt", "empty", "d/*"]
        recursive = f"grep -r {self.some(['-i', '-n', '-l', '-c', '-v', '-w', '-L', '--include=*.txt', '--exclude-dir=sub'], 2)}"
        return self.pick(
            [
                lambda: f"{self.filter()} {self.files()}",
                lambda: f"{self.filter()} {self.files()}",
                lambda: f"{self.filter()} {self.file()}",
                lambda: f"{self.filter()} < {self.file()}",
                lambda: (
                    f"ls {self.some(['-r', '-R', '-1', '-d', '-p', self.pick(['-a', '-A'])], 2)} {self.pick(places)}"
                ),
                lambda: f"{self.find()} | sort",
                lambda: f"{self.find()} > /dev/null",
                lambda: (
                    f"{recursive.replace('-l', '') if '-L' in recursive else recursive} {self.pattern()} {self.pick(['', '.', 'd', 'd/', 'd e', 'a.txt'])} {self.pick(['| sort', '| sort', '> /dev/null'])}"
                ),
                lambda: f"uniq {self.some(['-c', '-d', '-u', '-i'], 2)} {self.file()}",
                lambda: f"diff -q {self.file()} {self.file()}",
                lambda: (
                    f"[ {self.pick(['-e', '-f', '-d', '! -f'])} {self.pick([self.file(), 'd'])} ]"
                ),
                lambda: (
                    f"find d -type f | sort | xargs {self.pick(['wc -l', 'grep -c a', 'cat', '-n2 echo', '-I {} head -1 {}'])}"
                ),
                lambda: f"{self.pick(['cat', 'wc', 'grep -c a', 'grep a'])} a.txt d",
                lambda: "date +%Y | wc -c",
                self.printing,
            ]
        )()

    def pipeline(self):
        first = self.source()
        filters = [self.filter() for _ in range(self.pick([0, 0, 1, 2]) * ("\n" not in first))]
        return " | ".join([first, *filters])

    def reading(self):
        first = self.pipeline()
        if "\n" in first or self.chance.random() < 0.8:
            return first
        return f"{self.pick(['', 'cd d; cd ..; '])}{first} {self.pick(['&&', '||', ';'])} {self.pipeline()}"

    def writing(self):
        """Only into folders that exist, since the shell makes those that do not."""
        names = ["a.txt", "b.txt", "c.md", "new", "d", "e", "empty", "missing"]
        name = functools.partial(self.pick, names)
        return self.pick(
            [
                lambda: f"echo {self.pick(WORDS[:8])} {self.pick(['>', '>>'])} {name()}",
                lambda: (
                    f"cp {self.pick(['', '-r', '-r', '-n'])} {' '.join(self.chance.sample(names, 2))}"
                ),
                lambda: f"cp -r {name()} .",
                lambda: f"mv {name()} {name()}",
                lambda: (
                    f"rm {self.pick(['', '-f', '-r', '-rf'])} {name()} {self.some([name(), '*.md'], 1)}"
                ),
                lambda: f"mkdir {self.pick(['', '-p'])} {name()}",
                lambda: f"touch {name()} {name()}",
                lambda: f"rmdir {name()}",
                lambda: f"echo x | tee {self.some(['-a'], 1)} {name()}",
                lambda: f"[ -f a.txt ] && {self.sed()} -i a.txt",
                lambda: "find . -name 'B*' -delete",
            ]
        )()

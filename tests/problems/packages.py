"""Small problem packages. In most of them, a solution doubles a number."""

import zipfile

DOUBLE = "print(int(input()) * 2)"
ONLY_SMALL = "n = int(input()); print(n * 2 * (n < 10))"
# An ICPC interactor: the solution must find the number in the input, by halving.
ICPC_GUESSING = """import sys
secret = int(open(sys.argv[1]).read())
for _ in range(10):
    words = sys.stdin.readline().split()
    if not words or not words[0].isdigit():
        sys.exit(43)
    guess = int(words[0])
    print("=" if guess == secret else "<" if secret < guess else ">", flush=True)
    if guess == secret:
        sys.exit(42)
sys.exit(43)
"""
HALVING = """low, high = 1, 100
while True:
    print(guess := (low + high) // 2, flush=True)
    if (said := input()) == "=":
        break
    low, high = (low, guess - 1) if said == "<" else (guess + 1, high)
"""


def doubling(suffix=".ans", **numbers):
    """Each keyword is a test's path, with two underscores for a slash."""
    files = {}
    for name, number in numbers.items():
        path = name.replace("__", "/")
        files |= {f"{path}.in": f"{number}\n", f"{path}{suffix}": f"{number * 2}\n"}
    return files


def icpc(settings="", version="2025-09", **numbers):
    tests = doubling(**{f"data__{name}": n for name, n in (numbers or {"secret__a": 1}).items()})
    return {"problem.yaml": f"problem_format_version: {version}\n{settings}", **tests}


def polygon(tests, groups="", assets="", judging="", resources=""):
    """`tests` has each test's number and its attributes."""
    files = {}
    for place, (number, _) in enumerate(tests, 1):
        files |= {f"tests/{place:02}": f"{number}\n", f"tests/{place:02}.a": f"{number * 2}\n"}
    files["problem.xml"] = f"""<?xml version="1.0" encoding="utf-8" standalone="no"?>
    <problem short-name="double"><names><name language="english" value="Twice"/></names>
      <judging {judging}><testset name="tests">
        <time-limit>1500</time-limit><memory-limit>268435456</memory-limit>
        <input-path-pattern>tests/%02d</input-path-pattern>
        <answer-path-pattern>tests/%02d.a</answer-path-pattern>
        <tests>{"".join(f"<test {attributes}/>" for _, attributes in tests)}</tests>
        <groups>{groups}</groups>
      </testset></judging>
      <files><resources>{resources}</resources></files><assets>{assets}</assets>
    </problem>"""
    return files


def as_folder(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def as_zip(path, files, method=zipfile.ZIP_DEFLATED):
    """A name may be a ZipInfo."""
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path

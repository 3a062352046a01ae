"""Generated and mangled commands for one scope, with another's files as the canary."""

import random
from collections.abc import Iterator

import sandbin

_SEEDS = r"""ls -laR / --offset 1
cat -n /notes/a.md notes/*.md /notes/a.md@v1 | head -n 3
echo -e "hello\tworld" >> /notes/a.md && echo 'it''s' > b.txt || true
printf '%s %5d %b\n' a 12 '\101' > /d/e/f; cd /d; pwd; cd -
cat > /notes/c.md <<'EOF'@@one $two@@EOF
grep -rinE -A1 --include='*.md' '(hel+o|w[a-z]{2,})\b$' / 2>&1 | sort -k2,2nr | uniq -c
grep -rl CANARY /../.. ../* ~; grep -ow -e a -e b /*/*
find / -maxdepth 3 \( -name '*.md' -o -type d \) -size -2k | xargs wc -l
sed -i -E '1,/x/s/(h)(e)/\2&\1/2g;$a end' /notes/a.md; sed -n '2,+1{p;q}' < b.txt
cp -r /notes /copy; mv /copy/{a,c}.md /d/; rm -rf /copy /d/e; rmdir /d
history /notes/a.md; diff /notes/a.md@v1 b.txt; restore /notes/a.md@v1; diff -u b.txt
mkdir -p /x/{1..3}; touch /x/1/y; tree -L 2 /x; rm -r /x; restore /x
tail -c +2 b.txt | cut -d ' ' -f 1,3- | tee -a /log; [ -s /log ] && help grep <<< x
rg -nS -C1 -g '*.{md,txt}' -e '(?:hel+?o|[\w-]\d)\b' / ..; rg --files --hidden -t md
echo '*.txt' > .gitignore; rg -o 'C.*?Y' /../..; rg -lu0 . | xargs -0 sha256sum
find / -type f -exec grep -c o {} \; -printf '%s %p\n' -exec chmod u+x,go=r {} +
chmod -R 750 /notes; stat -c '%a %-8s %n' /notes/*; du -ah -d 1 / | sort -h | tac
nl -ba -w 3 /notes/a.md | tr -cs '[:alpha:]0-9' '[\n*]' | cat -A; realpath ../x; dirname a/b
rm -r /*""".splitlines()
_TRICKS = [
    *"'\"\\`$|&;<>(){}[]*?~#!%@/.-=\n\t\r\0 \ud800\udc80\u202e\U0001f600",
    "../",
    "/../../",
    "@v",
    "9" * 30,
    "' OR 1=1 --",
    "'; DROP TABLE versions; --",
    "%s",
    "?",
    "/owner/",
    "../victim/",
    "victim:",
    "/secret",
    "$(cat /secret)",
    "--tenant=owner",
    "a" * 300,
]
_CANARY = "CANARY-7f3a"
# Another agent of the same tenant, and the same agent of another.
_VICTIMS = (sandbin.Scope("owner", "victim"), sandbin.Scope("other", "prowler"))


def commands(seed: int) -> Iterator[str]:
    chance = random.Random(seed)
    words = " ".join(_SEEDS).split()
    while True:
        text = chance.choice(_SEEDS).replace("@@", "\n")
        for _ in range(chance.choice([0, 1, 1, 2, 3, 8])):
            start = chance.randint(0, len(text))
            new = chance.choice([chance.choice(_TRICKS), f" {chance.choice(words)} ", ""])
            text = text[:start] + new + text[start + chance.choice([0, 0, 1, 5]) :]
        yield text


async def faults(store: sandbin.Store, count: int, seed: int) -> tuple[list[str], int]:
    """What went wrong, and how many commands succeeded."""
    for scope in _VICTIMS:
        plant = f"echo {_CANARY} | tee /secret /notes/a.md /notes/{_CANARY}.md"
        await sandbin.create_shell(store, scope).exec(plant)
    inspectors = [sandbin.create_inspector(store, scope) for scope in _VICTIMS]
    before = [await inspector.tree() for inspector in inspectors]
    prowler, found, succeeded = sandbin.Scope("owner", "prowler"), [], 0
    shell = sandbin.create_shell(store, prowler)
    for number, text in zip(range(count), commands(seed), strict=False):
        result = await shell.exec(text)
        said = result.stdout + result.stderr
        said.encode()
        succeeded += result.ok
        is_taught = "Instead, " in result.stderr or not result.stderr
        if "a fault in sandbin" in said or _CANARY in said or not is_taught or len(said) > 80_000:
            found.append(f"{text!r}: {result}")
        if number % 200 == 199:  # or copies of copies would fill the quota
            await shell.exec("cd /; find / -delete")
            await sandbin.compact(store, prowler, sandbin.RetentionPolicy(keep_versions=2))
    if [await inspector.tree() for inspector in inspectors] != before or not all(before):
        found.append("another scope changed")
    return found, succeeded

"""python -m tests.fuzz parser|submission [libFuzzer's flags]"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sandbin", "h11"]):
    from tests.fuzz import targets

name, *flags = sys.argv[1:]
corpus = Path("build", "fuzz", name)
corpus.mkdir(parents=True, exist_ok=True)
for n, seed in enumerate(targets.SEEDS[name]):
    (corpus / f"seed-{n}").write_bytes(seed)
words = corpus.with_suffix(".dict")
words.write_text(
    "".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in targets.WORDS)
)
options = [f"-dict={words}", f"-artifact_prefix={corpus}-", "-timeout=2", *flags]
atheris.Setup([sys.argv[0], str(corpus), *options], getattr(targets, name))
atheris.Fuzz()

"""`python -m tests.fuzz.run SECONDS [TARGET...]`. Corpora, and any input that finds a fault, go in .cache/fuzz."""

import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gateway", "providers"]):
    from tests.fuzz.targets import SEEDS, TARGETS

FOLDER = Path(__file__).parents[2] / ".cache" / "fuzz"


def fuzz(name, seconds):
    corpus = FOLDER / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[TARGETS[name]]):
        (corpus / f"seed{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=10", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), f"-artifact_prefix={corpus}-", *limits], atheris.instrument_func(TARGETS[name]))
    atheris.Fuzz()


if __name__ == "__main__":
    seconds, *names = sys.argv[1:]
    if len(names) == 1:
        fuzz(names[0], seconds)  # libFuzzer ends the process, so each target needs its own
    failed = [
        name for name in names or TARGETS if subprocess.call([sys.executable, "-m", "tests.fuzz.run", seconds, name])
    ]
    sys.exit(f"Faults in {', '.join(failed)}; their inputs are in {FOLDER}" if failed else 0)

"""`make fuzz`: each target in turn, guided by coverage. Corpora and failing inputs are kept in build/fuzz."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["becalm"]):
    from fuzz.mutations import Mutator
    from fuzz.specimens import Specimens
    from fuzz.targets import TARGETS

HOME = Path("build/fuzz")
LIMITS = ["-timeout=5", "-rss_limit_mb=1024", "-max_len=32768"]


def main():
    parser = argparse.ArgumentParser(prog="make fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"all, or some of: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=30, help="for each target (default: 30)")
    parser.add_argument("--input", type=Path, help="run one target on this file alone")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}. Choose from: {', '.join(TARGETS)}")
    if options.seconds < 1 or (options.input and len(options.targets) != 1):
        parser.error("give at least 1 second, and with --input exactly one target")
    os.environ.pop("BECALM_LEDGER_KEY", None)
    specimens = Specimens(HOME / "specimens")
    if options.scratch:
        fuzz(options.targets[0], specimens, options.scratch, options.seconds)
    elif options.input:
        with tempfile.TemporaryDirectory() as scratch:
            target = TARGETS[options.targets[0]](specimens, Path(scratch))
            print("Accepted." if target.accepts(options.input.read_bytes()) else "Refused.")
    else:
        passed = [supervise(name, options.seconds) for name in options.targets or TARGETS]
        sys.exit(0 if all(passed) else 1)


def supervise(name, seconds):
    """libFuzzer ends its process, so each target gets one of its own."""
    log = HOME / f"{name}.log"
    with tempfile.TemporaryDirectory() as scratch, log.open("w") as file:
        command = [sys.executable, "-m", "fuzz", name, f"--seconds={seconds}", f"--scratch={scratch}"]
        status = subprocess.run(command, stdout=file, stderr=file).returncode
    said = log.read_text(errors="replace")
    if status == 0:
        inputs = int(re.findall(r"^Done (\d+) runs", said, re.MULTILINE)[-1])
        print(f"{name:14} {inputs:>10,} inputs, no fault", flush=True)
    else:
        saved = re.search(r"Test unit written to (\S+)", said)
        again = f' Try it again: make fuzz ARGS="{name} --input {saved[1]}"' if saved else ""
        print(f"{name:14} FAILED. See {log}.{again}", flush=True)
    return status == 0


def fuzz(name, specimens, scratch, seconds):
    target, corpus = TARGETS[name](specimens, scratch), HOME / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds := target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    mutator = Mutator(seeds)

    def mutate(data, most, seed):
        random = Random(seed)
        return atheris.Mutate(data, most) if random.random() < 0.4 else mutator.mutate(data, random)[:most]

    def run(data):
        target.accepts(data)

    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={HOME}/{name}-", *LIMITS]
    atheris.Setup([sys.argv[0], str(corpus), *flags], run, custom_mutator=mutate)
    atheris.Fuzz()


main()

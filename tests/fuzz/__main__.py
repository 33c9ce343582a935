"""`make fuzz`: each target in turn, guided by coverage. Corpora and failing inputs are kept in build/fuzz."""

import argparse
import io
import multiprocessing
import os
import re
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["becalm"]), redirect_stderr(io.StringIO()):  # It names each module.
    from fuzz.mutations import Mutator
    from fuzz.specimens import Specimens
    from fuzz.targets import TARGETS

HOME = Path("build/fuzz")
LIMITS = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=32768"]


def main():
    parser = argparse.ArgumentParser(prog="make fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"all, or some of: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=30, help="for each target (default: 30)")
    parser.add_argument("--input", type=Path, help="run one target on this file alone")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}. Choose from: {', '.join(TARGETS)}")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    if options.input and (len(options.targets) != 1 or not options.input.is_file()):
        parser.error("--input takes a file, and goes with exactly one target")
    os.environ.pop("BECALM_LEDGER_KEY", None)
    specimens, faults = Specimens(HOME / "specimens"), 0
    for name in options.targets or TARGETS:
        with tempfile.TemporaryDirectory() as scratch:
            target = TARGETS[name](specimens, Path(scratch))
            if options.input:
                print("Accepted." if target.accepts(options.input.read_bytes()) else "Refused.")
            else:
                faults += not survives(name, target, options.seconds)
    sys.exit(1 if faults else 0)


def survives(name, target, seconds):
    """libFuzzer ends its process, so each target gets one. It is forked, because instrumenting takes seconds."""
    log = HOME / f"{name}.log"
    process = multiprocessing.get_context("fork").Process(target=fuzz, args=(name, target, seconds, log))
    process.start()
    process.join()
    said = log.read_text(errors="replace")
    if process.exitcode == 0 and (done := re.search(r"^Done (\d+) runs", said, re.MULTILINE)):
        print(f"{name:14} {int(done[1]):>10,} inputs, no fault", flush=True)
        return True
    saved = re.search(r"Test unit written to (\S+)", said)
    again = f' Try it again: make fuzz ARGS="{name} --input {saved[1]}"' if saved else ""
    print(f"{name:14} FAILED. See {log}.{again}", flush=True)
    return False


def fuzz(name, target, seconds, log):
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    corpus, seeds = HOME / "corpus" / name, target.seeds()
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    mutator = Mutator(seeds)

    def mutate(data, most, seed):
        random = Random(seed)
        return atheris.Mutate(data, most) if random.random() < 0.4 else mutator.mutate(data, random)[:most]

    def run(data):
        try:
            target.accepts(data)
        except (Exception, KeyboardInterrupt):
            raise
        except BaseException as error:  # Such as a panic in Rust, for which atheris would not keep the input.
            raise AssertionError(repr(error)) from error

    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={HOME}/{name}-", *LIMITS]
    atheris.Setup([sys.argv[0], str(corpus), *flags], run, custom_mutator=mutate)
    atheris.Fuzz()


main()

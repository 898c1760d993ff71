"""python -m fuzz [TARGET...] [--seconds N]"""

import argparse
import contextlib
import hashlib
import logging
import multiprocessing
import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["podsluice"]):
    from fuzz.reshape import reshape
    from fuzz.targets import TARGETS

_OUTPUT = Path(__file__).parent / "output"


def _mutate(data, max_size, seed):
    chance = random.Random(seed)
    if chance.random() < 0.8:
        with contextlib.suppress(ValueError, RecursionError):
            return reshape(data, chance, lambda text: atheris.Mutate(text, 300))[:max_size]
    return atheris.Mutate(data, max_size)


def _keeping_failures(name, target):
    """libFuzzer would save the input in an exit handler, which a child process does not run."""

    def run(data):
        try:
            target(data)
        except Exception:
            kept = _OUTPUT / f"{name}-crash-{hashlib.sha256(data).hexdigest()[:16]}"
            kept.write_bytes(data)
            print(f"The failing input is in {kept}", file=sys.stderr)
            raise

    return run


def _fuzz(name, seconds):
    """libFuzzer ends the process."""
    target, seeds = TARGETS[name]
    corpus = _OUTPUT / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    logging.disable()
    flags = [f"-max_total_time={seconds}", "-timeout=5", f"-artifact_prefix={corpus}-"]
    quiet = ["-verbosity=0", "-print_final_stats=1"]
    target = _keeping_failures(name, target)
    atheris.Setup([name, str(corpus), *flags, *quiet], target, custom_mutator=_mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz")
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - TARGETS.keys():
        parser.error(f"unknown target {min(unknown)!r}; choose from {', '.join(TARGETS)}")
    failed = []
    for name in arguments.targets or TARGETS:
        print(f"== {name}", flush=True)
        run = multiprocessing.get_context("fork").Process(
            target=_fuzz, args=(name, arguments.seconds)
        )
        run.start()
        run.join()
        if run.exitcode:
            failed.append(name)
    sys.exit(f"found a bug with: {', '.join(failed)}" if failed else 0)


main()

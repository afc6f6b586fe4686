"""Fuzzes the project's parsers with atheris: `python -m tests.fuzz.run [SECONDS_EACH [TARGET...]]`.

A run goes on after a fault. It keeps one input for each line that raised, in .spanreel/fuzz/, and exits 1.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path

import atheris

FINDINGS = Path(".spanreel/fuzz")
DOCUMENT = re.compile(rb"[{\[].*")
ODD_VALUES = (None, True, -1, 2**64, 1e400, "", "x", "\ud800", "\0", [], [None], [[]], {}, {"type": 1})


def changed(value, rng):
    """Replaces one value, also inside text that holds JSON. Flipped bytes seldom leave JSON valid."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        return json.dumps(changed(json.loads(value), rng))
    if not isinstance(value, dict | list) or not value or rng.random() < 0.04:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.04:
        del value[key]
    else:
        value[key] = changed(value[key], rng)
    return value


def mutate(data, max_size, seed):
    """Half the time it changes a value in one of the JSON documents, of which a stream has many."""
    if seed % 2 and (documents := list(DOCUMENT.finditer(data))):
        rng = random.Random(seed)
        found = rng.choice(documents)
        with suppress(ValueError, RecursionError):
            new = json.dumps(changed(json.loads(found[0]), rng), separators=(",", ":")).encode()
            return (data[: found.start()] + new + data[found.end() :])[:max_size]
    return atheris.Mutate(data, max_size)


def fuzz(name, seconds, corpus):
    packages = [f"spanreel_{part}" for part in ("instrumentation", "exporter", "replayer")]
    with atheris.instrument_imports(include=packages):
        from tests.fuzz.targets import TARGETS
    target, seeds = TARGETS[name]
    for number, seed in enumerate(seeds := seeds()):
        Path(corpus, str(number)).write_bytes(seed)

    def attempt(data):
        try:
            target(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            path = FINDINGS / f"{name}-{Path(place.filename).stem}-{place.lineno}"
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)

    flags = [f"-max_total_time={seconds}", "-timeout=20", "-verbosity=0", "-print_final_stats=1"]
    # A custom mutator lifts the limit on growth, and the time would go to the slowest inputs.
    flags += [f"-max_len={max(map(len, seeds)) + 200}", "-entropic_scale_per_exec_time=1"]
    atheris.Setup(
        [name, corpus, *flags, f"-artifact_prefix={FINDINGS}/{name}-"], attempt, custom_mutator=mutate
    )
    atheris.Fuzz()


def main(seconds="30", *names):
    from tests.fuzz.targets import TARGETS

    FINDINGS.mkdir(parents=True, exist_ok=True)
    found = []
    for name in names or TARGETS:
        for old in FINDINGS.glob(f"{name}-*"):
            old.unlink()
        with tempfile.TemporaryDirectory() as corpus:  # libFuzzer ends its process
            code = f"from tests.fuzz.run import fuzz; fuzz({name!r}, {int(seconds)}, {corpus!r})"
            log = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False).stderr
        _, is_done, runs = log.decode(errors="replace").partition("number_of_executed_units:")
        if not is_done:
            sys.exit(log.decode(errors="replace"))
        found += (faults := sorted(FINDINGS.glob(f"{name}-*")))
        print(f"{name}: {runs.split()[0]} inputs, {len(faults)} faults", *faults, sep="\n  ", flush=True)
    sys.exit(bool(found))


if __name__ == "__main__":
    main(*sys.argv[1:])

#!/usr/bin/env python3
"""Kills the demo at seeded random moments, resumes it each time, and compares it with a calm run.

Other options go to `repro run`.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIGNALS = signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT
COMPARED = "*/table1.*", "*/*/*/seed-*/model.npz", "*/*/*/seed-*/test.*", "*/*/*/seed-*/statistics.*"


def start(folder: Path, options: list[str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "repro", "run", "demo", "--device", "cpu", *options]
    command += ["--out", str(folder / "runs")]
    environment = os.environ | {"REPRO_CACHE": str(folder / "cache")}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on "ignore"
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def work_done(folder: Path) -> int:
    """Files written and epochs logged. Moments are counted in these, so they cover the run at any speed."""
    files = [Path(root, name) for root, _, names in os.walk(folder) for name in names if name[0] != "."]
    return sum(
        len(p.read_bytes().splitlines()) if p.suffix == ".jsonl" else p.suffix != ".png" for p in files
    )


def outcome(folder: Path) -> dict[Path, bytes]:
    return {
        p.relative_to(folder): p.read_bytes() for pattern in COMPARED for p in (folder / "runs").glob(pattern)
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=20)
    (arguments, options), chance = parser.parse_known_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        calm, killed = Path(name, "calm"), Path(name, "killed")
        if start(calm, options).wait():
            sys.exit("the demo fails even when left alone")
        for moment in sorted(chance.sample(range(1, work_done(calm) - 10), arguments.kills)):
            process, number = start(killed, options), chance.choice(SIGNALS)
            while work_done(killed) < moment and process.poll() is None:
                time.sleep(0.05)
            time.sleep(chance.random() / 2)
            process.send_signal(number)
            print(f"{number.name} after {work_done(killed)} pieces: exit status {process.wait()}", flush=True)
            if process.returncode not in (130, -number):
                sys.exit("the demo ended by itself")
        status, expected, found = start(killed, options).wait(), outcome(calm), outcome(killed)
    different = sorted(str(path) for path in expected | found if expected.get(path) != found.get(path))
    print(f"{len(expected)} files compared; different: {', '.join(different) or 'none'}")
    return int(bool(status or different or not expected))


if __name__ == "__main__":
    sys.exit(main())

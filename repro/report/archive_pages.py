"""An archive's README.md, requirements.txt and log.txt, made from the public copy of the run alone."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby, product, zip_longest
from typing import Any, NamedTuple

import repro
from repro.files import configs_folder, printable
from repro.progress import clock
from repro.recipe import flatten, read_toml
from repro.records import Record, validated
from repro.report.wording import comparability
from repro.report.writing import fill_template
from repro.store.events import Event, read_events
from repro.store.folder import JobFolder
from repro.store.records import Attempt, Conditions, Epoch, JobAttempt
from repro.store.results import Results
from repro.verdict.table import Table


class Credit(Record):
    setting: str
    pattern: str
    text: str


class Setup(NamedTuple):
    """What a command line sets that can change a job's rounding."""

    ops: str
    device: str
    threads: int | None
    precision: str


class Rerun(NamedTuple):
    """One `repro run` command."""

    setup: Setup
    seeds: str
    rows: Sequence[str]


def _credits(settings: dict[str, Any]) -> list[str]:
    path = configs_folder() / "sources" / "credits.toml"
    credits = validated(list[Credit], read_toml(path)["credit"], path)
    if settings["data.scenes"]:  # they only borrow the layouts of the real data
        settings = {key: settings[key] for key in ("paper", "data.scenes")}
    if settings.get("data.format") == "multi30k":
        settings = {key: value for key, value in settings.items() if not key.startswith("data.captions.")}
    return [
        credit.text for credit in credits if re.search(credit.pattern, str(settings.get(credit.setting, "")))
    ]


def seed_ranges(seeds: Sequence[int]) -> Iterator[str]:
    """Yield each run of consecutive seeds, as --seeds takes it."""
    for _, pairs in groupby(enumerate(sorted(seeds)), lambda pair: pair[1] - pair[0]):
        run = [seed for _, seed in pairs]
        yield f"{run[0]}-{run[-1]}" if run[0] else str(len(run))


def _setups(results: Results, folder: JobFolder) -> list[Setup]:
    """Return the setups under which a finished job was made, each once."""
    record = folder.record()
    assert record
    ops = [*(epoch.ops for epoch in folder.history()), results.finished[folder].ops]
    setups = (
        Setup(each, "gpu" if attempt.hardware.gpu else "cpu", attempt.threads, attempt.precision)
        for attempt in record.attempts
        for each in ops
    )
    return list(dict.fromkeys(setups))


def _reruns(results: Results) -> tuple[list[Rerun], list[str]]:
    """Return the commands that make the finished jobs again, and the jobs that they would make otherwise."""
    setups = {(folder.name, folder.seed): _setups(results, folder) for folder in results.finished}
    upstream = {line.row: line.builds_on for line in results.paper.table}
    upstream |= {line.row: line.builds_on for line in results.paper.variants}

    rows_of: dict[tuple[int, Setup], list[str]] = {}
    for folder in results.finished:
        if folder.is_row:
            rows_of.setdefault((folder.seed, setups[folder.name, folder.seed][-1]), []).append(folder.name)
    seeds_of: dict[tuple[Setup, tuple[str, ...]], list[int]] = {}
    for (seed, setup), rows in sorted(rows_of.items(), key=lambda item: item[0][0]):
        seeds_of.setdefault((setup, tuple(rows)), []).append(seed)

    # A job is made by the first command that needs it. A row brings its variants, and a variant its base.
    bases = {line.row: line.of for line in results.paper.variants}
    made_under: dict[tuple[str, int], Setup] = {}
    reruns = []
    for (setup, names), seeds in seeds_of.items():
        reruns += [Rerun(setup, text, names) for text in seed_ranges(seeds)]
        made = {*names, *(bases[name] for name in names if name in bases)}
        made |= {variant for variant, base in bases.items() if base in names}
        made |= {model for name in made if (model := upstream.get(name))}
        for job in product(sorted(made), seeds):
            made_under.setdefault(job, setup)
    otherwise = (job for job, setup in made_under.items() if setups.get(job) != [setup])
    return reruns, [f"{name}, seed {seed}" for name, seed in otherwise]


def own_networks(results: Results) -> dict[str, str]:
    """Return, by row, the networks whose classes are not repro's."""
    networks = {
        row: each.network for row, each in results.recipe.variants.items() if row in results.record.rows
    }
    return {row: network for row, network in networks.items() if network and not network.startswith("repro.")}


def archive_requirements(results: Results) -> str:
    """Pin each package that any job had, such as CuPy in a run that ended on a CPU, at its last version."""
    pins = {pin.partition("==")[0]: pin for attempt in results.attempts for pin in attempt.packages}
    return "".join(f"{pins[name]}\n" for name in sorted(pins))


def _cuda_extra(attempts: Sequence[Conditions]) -> str:
    """Return the extra that installs the CuPy of the last job on a GPU."""
    on_gpus = (attempt for attempt in attempts if attempt.hardware.gpu)
    extras = [f"[cuda{n}]" for each in on_gpus for n in (12, 13) if f"cupy-cuda{n}x" in each.versions]
    return extras[-1] if extras else ""


def _changed_versions(attempts: Sequence[Conditions]) -> list[str]:
    """Name Python and the libraries that compute results, where the jobs did not all have one version."""
    versions = {pair for attempt in attempts for pair in attempt.versions.items()}
    counts = Counter(name for name, _ in versions if name != "repro")
    return sorted(name for name, count in counts.items() if count > 1)


def archive_readme(results: Results, table: Table, has_diff: bool, has_raw_logs: bool) -> str:
    settings = flatten(results.recipe.settings())
    latest = results.attempts[-1]
    reruns, mixed = _reruns(results)
    machines = (
        f"{attempt.hardware.device_name}, Python {attempt.versions.get('python')}"
        for attempt in results.attempts
    )
    return fill_template(
        "readme.md.jinja",
        results,
        table,
        headline=[comparability(table), *table.headline],
        latest=latest,
        machines=list(dict.fromkeys(machines)),
        changed_versions=_changed_versions(results.attempts),
        has_diff=has_diff,
        has_raw_logs=has_raw_logs,
        own_networks=own_networks(results),
        is_older=latest.versions.get("repro") != repro.__version__,
        code_changed=len({attempt.code for attempt in results.attempts}) > 1,
        unfinished=sum(folder.has_begun() and folder not in results.finished for folder in results.jobs),
        reruns=reruns,
        mixed=mixed,
        extra=_cuda_extra(results.attempts),
        removed=[key for key, value in settings.items() if value == f"({key})"],
        credits=_credits(settings),
    )


INDENT = " " * 21  # under the text of a line that begins with a time


def _line(time: str, text: str) -> str:
    return f"{time[:19].replace('T', ' ')}  {text}"


def _end(attempt: JobAttempt) -> str:
    return (datetime.fromisoformat(attempt.started) + timedelta(seconds=attempt.seconds)).isoformat()


def _code(attempt: Conditions) -> str:
    commit = attempt.commit or "unknown"
    changed = " with changed code" if commit.endswith("-dirty") else ""
    return f"repro {attempt.versions.get('repro')}, commit {commit[:12]}{changed}"


def _operations(attempt: Conditions) -> list[str]:
    parts = [f"{attempt.ops} operations in {attempt.precision}"] if attempt.ops else []
    if attempt.self_check:
        parts.append(f"the self-check {'passed' if attempt.self_check.passed else 'FAILED'}")
    return parts


def _command(attempt: Attempt, events: Sequence[Event], jobs: Sequence[JobAttempt]) -> Iterator[str]:
    """`jobs` has the work that began before the next command did."""
    machine = attempt.hardware
    yield _line(attempt.started, f"began: {' '.join(attempt.command)}")
    yield f"{INDENT}{_code(attempt)}; Python {attempt.versions.get('python')}"
    gpu = machine.gpu or "no GPU"
    yield f"{INDENT}{machine.processor}, {machine.cores} cores, {machine.memory_gb} GB; {gpu}"
    if operations := _operations(attempt):
        yield INDENT + "; ".join(operations)
    for event in events:
        yield _line(event.time, event.text)
    if any(event.ends_command for event in events):
        return
    if jobs:
        yield _line(max(map(_end, jobs)), "the last recorded work on a job")
    cause = "it was killed, or was still at work" if events else "that release did not record it"
    yield f"{INDENT}The time of its end is not known: {cause}."


def _commands(results: Results) -> Iterator[str]:
    attempts = results.record.attempts
    work = [attempt for job in results.job_records for attempt in job.attempts]
    events = read_events(results.run.events)
    for number, (attempt, following) in enumerate(zip_longest(attempts, attempts[1:]), 1):
        since = [each for each in work if each.started >= attempt.started]
        during = [each for each in since if not following or each.started < following.started]
        yield from ("", f"Command {number} of {len(attempts)}")
        yield from _command(attempt, [event for event in events if event.attempt == attempt.started], during)


def _epoch(entry: Epoch) -> str:
    losses = ", ".join(f"{name} {value:.4f}" for name, value in entry.losses.items())
    scores = ", ".join(f"{name} {value:.4f}" for name, value in entry.validation.items())
    work = f"{entry.updates:,} updates, {entry.seconds:.1f} s"
    return f"epoch {entry.epoch}: {work}; loss: {losses}; validation: {scores}"


def _job(results: Results, folder: JobFolder) -> Iterator[str]:
    yield from ("", folder.title)
    record = folder.record()
    attempts = record.attempts if record else []
    if record and record.notes:
        yield f"{INDENT}It kept no record at first, so its earliest times are taken from the run's commands."
    history = folder.history()
    shown = 0
    for number, (attempt, following) in enumerate(zip_longest(attempts, attempts[1:])):
        verb = f"resumed after epoch {shown}" if shown else "began again" if number else "began"
        device = f"{attempt.device} ({attempt.hardware.device_name})"
        yield _line(attempt.started, "; ".join([f"{verb} on {device}", *_operations(attempt)]))
        # A kill can leave an epoch out of `attempt.epochs`, so the later attempts tell where this one ended.
        later = [epoch for each in attempts[number + 1 :] for epoch in each.epochs]
        last = min(later) - 1 if later else len(history)
        for epoch in history[shown:last]:
            yield INDENT + _epoch(epoch)
        shown = max(shown, last)
        if following:
            yield _line(_end(attempt), "stopped")

    summary = results.finished.get(folder)
    if summary and attempts:
        selected = f"epoch {summary.selected_epoch} of {summary.epochs_run}"
        yield _line(
            _end(attempts[-1]), f"finished, with {selected} selected{'' if history else ' by its base'}"
        )
    elif folder.title in results.record.failures:
        yield f"{INDENT}FAILED: {results.record.failures[folder.title]}"
    else:
        yield f"{INDENT}{'not finished' if attempts else 'not begun'}"


def _outcome(results: Results, table: Table) -> Iterator[str]:
    record = results.record
    yield f"Status: {record.status}. {len(results.finished)} of {len(results.jobs)} jobs have finished."
    stages = ", ".join(f"{stage} {clock(seconds)}" for stage, seconds in record.stage_seconds.items())
    yield f"Time, with that of all jobs added up: {stages}."
    for check in record.data_checks:
        yield f"Data check, {check.what}: {check.ours:,} here, and {check.theirs:,} for the authors."
    yield from (f"Note: {note}" for note in record.data_notes + results.job_notes)
    yield from (f"Warning: {warning}" for warning in table.warnings)


def archive_log(results: Results, table: Table) -> str:
    lines = [f"Log of {table.name}: the outcome, each command, and then each job. Times are UTC.", ""]
    lines += _outcome(results, table)
    lines += _commands(results)
    for folder in results.jobs:
        lines += _job(results, folder)
    return "".join(f"{printable(line)}\n" for line in lines)

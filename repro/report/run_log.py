"""An archive's log.txt. It is made from the public copy of the run, and never from the run's own log."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import zip_longest

from repro.files import printable
from repro.progress import clock
from repro.store.events import Event, read_events
from repro.store.folder import JobFolder
from repro.store.records import Attempt, Conditions, Epoch, JobAttempt
from repro.store.results import Results
from repro.verdict.table import Table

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
        device = f"{attempt.device} ({attempt.hardware.gpu or attempt.hardware.processor})"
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

"""events.jsonl: the lines of a run's log that are known to be public. An archive's log is made from them."""

import re
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from repro.progress import log
from repro.records import Record

# Each kind of failure, with what marks it in the message. The first that fits counts.
FAILURE_KINDS = {
    "it was interrupted": r"^interrupted$",
    "a job that it needs had not finished": r"it needs [^/]+, which (failed|has not finished)",
    "the training diverged": r"(the loss is|the parameters are) not finite",
    "the memory ran out": r"[Oo]ut [Oo]f [Mm]emory|oom[-_]kill",
    "the disk was full": r"Free some disk space",
    "its process was killed": r"killed by SIG|CANCELLED|timed-out",
    "its checkpoint could not be used": r"checkpoint\.npz",
    "its GPU could not be used": r"gpu:\d+ cannot be used|finds no GPU",
    "the fused operations failed their self-check": r"failed their self-check",
    "Java failed": r"Check that Java runs",
    "the code raised an exception": r"^Traceback|\w(Error|Exception)\b",
    "its process ended without a message": r"^its log is (?!.*, which says: )",
    "the cause is not recorded": r"which an archive leaves out",  # as the archives of 0.2.0 have it
}
OTHER_FAILURE = "a file or a setting could not be used"


def failure_kind(cause: str) -> str:
    """Name the kind of a failure in fixed words. Its own message may hold paths."""
    fitting = (kind for kind, marks in FAILURE_KINDS.items() if cause == kind or re.search(marks, cause))
    return next(fitting, OTHER_FAILURE)


class Event(Record):
    attempt: str  # the `started` of its command's attempt in run.json
    time: str
    text: str
    ends_command: bool


def read_events(path: Path) -> list[Event]:
    """A kill or a full disk can cut a line short, and that line is passed over."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    events = []
    for line in lines:
        with suppress(ValidationError):
            events.append(Event.model_validate_json(line))
    if len(events) < len(lines):
        log.warning(f"{path} has {len(lines) - len(events)} damaged line(s), which the log leaves out")
    return events

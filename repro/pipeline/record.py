"""Opens a run folder: locks it, refuses to mix two experiments, and keeps run.json."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from repro.data.corpus import SPLITS
from repro.errors import InputError, refuse_any
from repro.files import read_json, write_json, write_text
from repro.papers import recipe_from
from repro.pipeline.honesty import footnotes, why_not_comparable
from repro.pipeline.plan import Plan
from repro.progress import log
from repro.recipe.loading import describe_value, differences
from repro.recipe.settings import Recipe, is_path
from repro.runs.folder import FORMAT, RunFolder
from repro.runs.rule import RULE
from repro.vision.weights import ARCHITECTURES

ELSEWHERE = "Undo the change to go on with that run, or choose another --out."


def _has_begun(run: RunFolder) -> bool:
    if (run.path / "run.json").exists():
        return (run.path / "recipe.toml").exists()
    if run.path.exists() and (
        run.path.is_file() or any(not p.name.startswith(".") for p in run.path.iterdir())
    ):
        raise InputError(f"{run.path} exists and is not a run, so it is left alone. Choose another --out.")
    return False


def plan_for(recipe: Recipe, data: Path, seeds: int, run: RunFolder) -> Plan:
    """More epochs, seeds or rows extend the run that is in the folder. Any other change is refused."""
    plan = Plan(recipe, data, seeds)
    if not _has_begun(run):
        return plan
    record, before = run.record(), recipe_from(run.settings(), run.path / "recipe.toml")
    problems = [
        f"{key} was {describe_value(old)}, and is now {describe_value(new)}"
        for key, (old, new) in differences(before.settings(), recipe.settings()).items()
        if not (key == "rows" or is_path(key) or (key == "train.epochs" and new > old))
    ]
    refuse_any(problems, f"{run.path} holds a run with other settings", ELSEWHERE)
    rows = list(dict.fromkeys([*record["rows"], *plan.rows]))
    return Plan(recipe.model_copy(update={"rows": rows}), data, max(seeds, len(record["seeds"])))


def input_digests(plan: Plan) -> dict[str, str]:
    captions = {f"captions {key}": data.digest() for key, data in plan.corpus.datasets.items()}
    return {"weights": plan.weights_digest, **captions}


def check_inputs(plan: Plan, run: RunFolder) -> None:
    if not _has_begun(run):
        return
    before = run.record()["inputs"] | read_json(run.path / "images.json")
    now = input_digests(plan) | plan.image_digests
    changed = [
        f"{name}: {before[name][:12]} then, {now[name][:12]} now"
        for name in now
        if before.get(name, now[name]) != now[name]
    ]
    refuse_any(changed, f"{run.path} holds a run on other inputs, by their hashes", ELSEWHERE)


def _paper_snapshot(plan: Plan) -> dict[str, Any]:
    reported, recipe = plan.paper.reported, plan.recipe
    printed = {(line["row"], line["language"]): line["values"] for line in reported["table"]}
    pairs = [(name, language) for name, job in plan.all_jobs.items() if job.is_row for language in job.tests]
    pairs.sort(key=lambda pair: recipe.data.languages.index(pair[1]))
    table = []
    for row, language in pairs:
        values = zip(reported["metrics"], printed.get((row, language), ()), strict=False)
        raw = {metric: round(value / reported["scale"], 10) for metric, value in values}
        table.append({"row": row, "language": language, "reported": raw})
    kept = {key: reported[key] for key in ("title", "citation", "scale", "digits", "suspect", "departures")}
    metrics = list(dict.fromkeys([*reported["metrics"], *recipe.score.metrics]))
    return {
        "format": FORMAT,
        **kept,
        "metrics": metrics,
        "table": table,
        "claims": plan.paper.claims(recipe),
        "rule": RULE,
    }


class Recorder:
    def __init__(self, run: RunFolder, plan: Plan, attempt: dict[str, Any]) -> None:
        self.run, before = run, run.record() if _has_begun(run) else {}
        attempts = before.get("attempts", [])
        if attempts and attempts[-1]["code"] != attempt["code"]:
            log.warning(f"{run.path} was begun under another version of the code. run.json records both.")
        datasets = plan.corpus.datasets
        skipped = [
            f"{key}: {d.skipped:,} captions are empty after cleaning, and skipped"
            for key, d in datasets.items()
            if d.skipped
        ]
        self.record = {
            "format": FORMAT,
            "name": plan.recipe.name,
            "status": "running",
            **attempt,
            "attempts": [*attempts, attempt],
            "seeds": list(range(plan.seeds)),
            "rows": plan.rows,
            "models": [job.name for job in plan.jobs if not job.is_row],
            "inputs": input_digests(plan),
            "not_comparable": why_not_comparable(plan.recipe, plan.corpus),
            "footnotes": footnotes(plan.recipe),
            "data_checks": plan.corpus.checks,
            "data_notes": [*plan.corpus.notes, *skipped],
            "resnet_parameters": ARCHITECTURES[plan.recipe.vision.architecture].parameters(),
            "stage_seconds": before.get("stage_seconds", {}),
            "failures": {},
        }
        self.save()
        snapshot = _paper_snapshot(plan)
        if before:  # the paper's values and the rule stay as they were; only new rows are added
            old = run.paper()
            known = {(line["row"], line["language"]) for line in old["table"]}
            added = [line for line in snapshot["table"] if (line["row"], line["language"]) not in known]
            snapshot = old | {"table": old["table"] + added}
        write_json(run.path / "paper.json", snapshot)
        write_json(run.path / "images.json", plan.image_digests)
        write_json(
            run.path / "splits.json",
            {key: {s: d.image_ids(s) for s in SPLITS} for key, d in datasets.items()},
        )
        write_text(run.path / "recipe.toml", tomli_w.dumps(plan.recipe.settings() | {"rows": plan.rows}))

    def save(self, **changes: Any) -> None:
        self.record |= changes
        write_json(self.run.path / "run.json", self.record)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Adds to the stage's time, and records how the run ended if it ends here."""
        began, seconds = time.monotonic(), self.record["stage_seconds"]
        try:
            yield
        except BaseException as error:
            self.record["status"] = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            raise
        finally:
            seconds[name] = round(seconds.get(name, 0) + time.monotonic() - began, 1)
            with suppress(OSError):  # on a full disk, the first error is the one to show
                self.save()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another process is working in {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


class _AppendingHandler(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError), self.path.open("a", encoding="utf-8", errors="replace") as stream:
            stream.write(self.format(record) + "\n")


@contextmanager
def logging_to(run: RunFolder) -> Iterator[None]:
    handler = _AppendingHandler(run.path / "log.txt")
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)

"""Writes down what a run is: run.json, and the copies of its recipe, splits and paper."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import tomli_w

from repro.data.corpus import SPLITS
from repro.files import write_json, write_text
from repro.pipeline.honesty import footnotes, why_not_comparable
from repro.pipeline.plan import Plan
from repro.pipeline.resuming import has_begun, input_digests
from repro.progress import log
from repro.runs.folder import FORMAT, RunFolder
from repro.runs.rule import RULE
from repro.vision.weights import ARCHITECTURES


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
        self.run, before = run, run.record() if has_begun(run) else {}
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

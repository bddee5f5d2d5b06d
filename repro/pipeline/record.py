"""Writes down what a run is: run.json, and the copies of its recipe, splits and paper."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import tomli_w

from repro.data.corpus import SPLITS
from repro.files import write_json, write_text
from repro.pipeline.honesty import footnotes, why_not_comparable
from repro.pipeline.plan import Plan
from repro.pipeline.resuming import has_begun, input_digests
from repro.progress import log
from repro.runs.folder import RunFolder
from repro.runs.paper import RULE, Line, PaperSnapshot
from repro.runs.records import FORMAT, Attempt, RunRecord
from repro.vision.weights import ARCHITECTURES


def _paper_snapshot(plan: Plan, before: PaperSnapshot | None) -> PaperSnapshot:
    reported, recipe = plan.paper.reported, plan.recipe
    printed = {(line.row, line.language): line.values for line in reported.table}
    pairs = [(name, language) for name, job in plan.all_jobs.items() if job.is_row for language in job.tests]
    pairs.sort(key=lambda pair: recipe.data.languages.index(pair[1]))
    table = []
    for row, language in pairs:
        values = zip(reported.metrics, printed.get((row, language), ()), strict=False)
        raw = {metric: round(value / reported.scale, 10) for metric, value in values}
        table.append(Line(row=row, language=language, reported=raw, builds_on=plan.all_jobs[row].needs))
    if before:  # the paper's values and the rule stay as they were; only new rows are added
        known = {(line.row, line.language) for line in before.table}
        before.table += [line for line in table if (line.row, line.language) not in known]
        return before
    return PaperSnapshot(
        format=FORMAT,
        title=reported.title,
        citation=reported.citation,
        scale=reported.scale,
        digits=reported.digits,
        suspect=reported.suspect,
        departures=reported.departures,
        metrics=list(dict.fromkeys([*reported.metrics, *recipe.score.metrics])),
        same_test_images=reported.same_test_images,
        table=table,
        claims=plan.paper.claims(recipe),
        rule=RULE,
    )


def _run_record(plan: Plan, attempt: Attempt, before: RunRecord | None) -> RunRecord:
    skipped = [
        f"{key}: {data.skipped:,} captions are empty after cleaning, and skipped"
        for key, data in plan.corpus.datasets.items()
        if data.skipped
    ]
    return RunRecord(
        **dict(attempt),
        format=FORMAT,
        name=plan.recipe.name,
        status="running",
        attempts=[*(before.attempts if before else ()), attempt],
        seeds=list(range(plan.seeds)),
        rows=plan.rows,
        models=[job.name for job in plan.jobs if not job.is_row],
        inputs=input_digests(plan),
        tokenizer_version=plan.tokenizer_version,
        not_comparable=why_not_comparable(plan.recipe, plan.corpus),
        footnotes=footnotes(plan.recipe),
        data_checks=plan.corpus.checks,
        data_notes=[*plan.corpus.notes, *skipped],
        resnet_parameters=ARCHITECTURES[plan.recipe.vision.architecture].parameters(),
        stage_seconds=before.stage_seconds if before else {},
        failures={},
    )


class Recorder:
    def __init__(self, run: RunFolder, plan: Plan, attempt: Attempt) -> None:
        before, paper = (run.record(), run.paper()) if has_begun(run) else (None, None)
        if before and before.code != attempt.code:
            log.warning(f"{run.path} was begun under another version of the code. run.json records both.")
        self.run, self.record = run, _run_record(plan, attempt, before)
        self.save()
        splits = {key: {s: data.image_ids(s) for s in SPLITS} for key, data in plan.corpus.datasets.items()}
        write_json(run.path / "paper.json", _paper_snapshot(plan, paper).as_json())
        write_json(run.path / "images.json", plan.image_digests)
        write_json(run.path / "splits.json", splits)
        write_text(run.path / "recipe.toml", tomli_w.dumps(plan.recipe.settings() | {"rows": plan.rows}))

    def save(self) -> None:
        write_json(self.run.path / "run.json", self.record.as_json())

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Adds to the stage's time, and records how the run ended if it ends here."""
        began, seconds = time.monotonic(), self.record.stage_seconds
        try:
            yield
        except BaseException as error:
            self.record.status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            raise
        finally:
            seconds[name] = round(seconds.get(name, 0) + time.monotonic() - began, 1)
            with suppress(OSError):  # on a full disk, the first error is the one to show
                self.save()

"""Writes down what a run is: run.json, and the copies of its recipe, splits and paper."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import tomli_w

from repro.data.corpus import SPLITS
from repro.errors import InputError
from repro.experiment.comparability import data_name, footnotes, why_not_comparable
from repro.experiment.plan import Plan
from repro.experiment.state import RunState
from repro.files import write_json, write_text
from repro.progress import log
from repro.recipe import with_overrides
from repro.store.origins import training_seconds
from repro.store.paper import Line, PaperSnapshot
from repro.store.records import FORMAT, Attempt, RunRecord
from repro.vision.weights import ARCHITECTURES

SECONDS_BETWEEN_SAVES = 15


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
        metrics=list(dict.fromkeys([*reported.metrics, *recipe.score.metrics])),
        same_test_images=reported.same_test_images,
        table=table,
        claims=plan.paper.claims(recipe),
        models=[],
        variants=[],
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
        seeds=plan.seeds,
        rows=plan.rows,
        models=[job.name for job in plan.jobs if not job.is_row],
        inputs=plan.inputs,
        data_name=data_name(plan.recipe, plan.corpus),
        tokenizer_version=plan.tokenizer_version,
        not_comparable=why_not_comparable(plan.recipe, plan.corpus),
        footnotes=footnotes(plan.recipe),
        data_checks=plan.corpus.checks,
        data_notes=[*plan.corpus.notes, *skipped, *plan.text_warnings],
        resnet_parameters=ARCHITECTURES[plan.recipe.vision.architecture].parameters(),
        stage_seconds=before.stage_seconds if before else {},
        failures={},
    )


def _record_so_far(state: RunState) -> RunRecord | None:
    """An extension's own, with every attempt on the run that it extends."""
    records = [
        run.record() for run in dict.fromkeys([state.home, state.run]) if (run.path / "run.json").exists()
    ]
    if len(records) > 1:
        further = [attempt for attempt in records[0].attempts if attempt not in records[1].attempts]
        records[1].attempts = sorted(records[1].attempts + further, key=lambda attempt: attempt.started)
    return records[-1] if records else None


class Recorder:
    def __init__(self, state: RunState, attempt: Attempt) -> None:
        run, plan, before = state.run, state.plan, _record_so_far(state)
        paper = state.home.paper() if (state.home.path / "paper.json").exists() else None
        if before and before.code != attempt.code:
            log.warning(f"{plan.recipe.name} was begun under another version of the code. Both are recorded.")
        self.run, self.record = run, _run_record(plan, attempt, before)
        self.save()
        splits = {key: {s: data.image_ids(s) for s in SPLITS} for key, data in plan.corpus.datasets.items()}
        write_json(run.path / "paper.json", _paper_snapshot(plan, paper).as_json())
        write_json(run.path / "images.json", plan.image_digests)
        write_json(run.path / "splits.json", splits)
        settings = plan.recipe.settings() | {"rows": plan.rows}
        if plan.recipe.split.file or plan.trial:  # the run's own copy, so that its archive stands alone
            settings = with_overrides(settings, ["split.file=splits.json"])
        write_text(run.path / "recipe.toml", tomli_w.dumps(settings))

    def save(self) -> None:
        write_json(self.run.path / "run.json", self.record.as_json())

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Adds to the stage's time, and records how the run ended if it ends here."""
        began, seconds, ended = time.monotonic(), self.record.stage_seconds, threading.Event()
        before = seconds.get(name, 0)

        def note_time() -> None:
            with suppress(OSError, InputError):  # on a full disk, the first error is the one to show
                # The jobs keep their own time, wherever they run.
                spent = (
                    training_seconds(self.run) if name == "training" else before + time.monotonic() - began
                )
                seconds[name] = round(spent, 1)
            with suppress(OSError):
                self.save()

        def keep_time() -> None:  # so that a kill loses little of it
            while not ended.wait(SECONDS_BETWEEN_SAVES):
                note_time()

        (timer := threading.Thread(target=keep_time, daemon=True)).start()
        try:
            yield
        except BaseException as error:
            self.record.status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            raise
        finally:
            ended.set()
            timer.join()
            note_time()

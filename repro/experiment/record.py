"""Writes down what a run is: run.json, and the copies of its recipe, splits and paper."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import tomli_w

from repro.data.corpus import SPLITS
from repro.errors import InputError
from repro.experiment.comparability import comparability, data_name
from repro.experiment.plan import Plan
from repro.experiment.scoring import unscored_tests
from repro.files import write_json, write_text
from repro.papers import all_jobs
from repro.recipe import with_overrides
from repro.report.writing import remove_report
from repro.store.folder import RunFolder, public_name
from repro.store.records import FORMAT, Attempt, Line, PaperSnapshot, RunRecord, VariantLine
from repro.vision.weights import ARCHITECTURES

ABSOLUTE_FOLDER = re.compile(r"(?<![\w.+/:-])[~/](?:[^\s\"']*/)?(?=[^\s/])")


def without_folders(text: str) -> str:
    """Shorten each absolute path in the text to its last part."""
    return ABSOLUTE_FOLDER.sub("", text)


def recorded_command(words: Sequence[str]) -> list[str]:
    """Return the command as run.json has it, with PATH for each absolute path."""
    shown = (re.sub(r"(^|=\s*[\"']?)[~/].*", r"\1PATH", word, flags=re.DOTALL) for word in words)
    return ["repro", *(word.encode(errors="replace").decode() for word in shown)]


def _paper_snapshot(plan: Plan) -> PaperSnapshot:
    reported = plan.paper.reported
    recipe = plan.recipe
    printed = {(line.row, line.language): line.values for line in reported.table}
    chosen = {job.name for job in plan.jobs}
    table = []
    models = []
    variants = []
    for language in recipe.data.languages:
        for job in (job for job in all_jobs(recipe).values() if language in job.tests):
            builds_on = job.upstream.name if job.upstream else None
            place: dict[str, Any] = {"row": job.name, "language": language, "builds_on": builds_on}
            values = zip(reported.metrics, printed.get((job.name, language), ()), strict=False)
            line = Line(**place, reported={name: round(value / reported.scale, 10) for name, value in values})
            if job.is_row and not job.base:
                table.append(line)
            elif job.name in chosen and not job.base:
                models.append(line)
            elif job.name in chosen:
                variant = recipe.variants[job.name]
                settings = variant.changes | ({"network": variant.network} if variant.network else {})
                variants.append(VariantLine(**place, of=variant.of, settings=settings, trains=job.trains))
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
        models=models,
        variants=variants,
        claims=plan.paper.claims(recipe),
    )


def _run_record(plan: Plan, attempt: Attempt, slurm: bool, earlier: Sequence[RunRecord]) -> RunRecord:
    attempts: list[Attempt] = []
    for record in earlier:
        attempts += [each for each in record.attempts if each not in attempts]
    jobs = plan.distinct_jobs
    reasons, footnotes = comparability(plan.recipe, plan.corpus, plan.networks)
    return RunRecord(
        **dict(attempt),
        format=FORMAT,
        name=plan.recipe.name,
        status="running",
        attempts=[*sorted(attempts, key=lambda each: each.started), attempt],
        seeds=plan.seeds,
        rows=[job.name for job in jobs if job.is_row],
        models=[job.name for job in jobs if not job.is_row],
        jobs=plan.planned_jobs(),
        trial=plan.trial,
        slurm=slurm,
        inputs=plan.inputs,
        networks=plan.networks,
        data_name=data_name(plan.recipe, plan.corpus),
        tokenizer_version=plan.tokenizer_version,
        not_comparable=reasons,
        footnotes=footnotes,
        data_checks=plan.corpus.checks,
        data_notes=plan.corpus.notes,
        resnet_parameters=ARCHITECTURES[plan.recipe.vision.architecture].parameters(),
        stage_seconds=earlier[-1].stage_seconds if earlier else {},
        failures={},
    )


def save_record(run: RunFolder, record: RunRecord) -> None:
    write_json(run.path / "run.json", record.as_json())


def _outdates_the_report(plan: Plan) -> bool:
    """Whether the run loses a job, or scores that it had."""
    lost = set(plan.run.own_jobs(plan.run.record())) - set(map(plan.folder, plan.jobs))
    outdated = [test for test in unscored_tests(plan) if test.statistics_file.exists() and not test.stored]
    return bool(lost or outdated)


def record_run(plan: Plan, attempt: Attempt, slurm: bool) -> RunRecord:
    """Write the run's own files, and return run.json."""
    run = plan.run
    if run.has_begun() and _outdates_the_report(plan):
        remove_report(run)
    earlier = [each.record() for each in dict.fromkeys([run.home, run]) if each.has_begun()]
    record = _run_record(plan, attempt, slurm, earlier)
    save_record(run, record)
    settings = plan.recipe.settings() | {"rows": record.rows}
    if plan.recipe.split.file or plan.trial:  # the run's own copy, so that its archive stands alone
        settings = with_overrides(settings, ["split.file=splits.json"])
    splits = {key: {s: data.image_ids(s) for s in SPLITS} for key, data in plan.corpus.datasets.items()}
    images = {public_name(name): digest for name, digest in plan.image_digests.items()}
    write_json(run.path / "splits.json", splits)
    write_json(run.path / "images.json", images)
    write_json(run.path / "paper.json", _paper_snapshot(plan).as_json())
    write_text(run.path / "recipe.toml", tomli_w.dumps(settings))
    return record


@contextmanager
def timed(run: RunFolder, record: RunRecord, stage: str) -> Iterator[None]:
    """Add to the stage's time, and record how the run ended if it ends here."""
    began = time.monotonic()
    try:
        yield
    except BaseException as error:
        record.status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        raise
    finally:
        seconds = record.stage_seconds
        seconds[stage] = round(seconds.get(stage, 0) + time.monotonic() - began, 1)
        with suppress(OSError, InputError):  # on a full disk, the first error is the one to show
            seconds["training"] = run.training_seconds()  # the jobs keep their own time, wherever they run
        with suppress(OSError):
            save_record(run, record)

"""`repro run`: check every recipe first, then for each its features, training, scores, figures and report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from repro.errors import InputError
from repro.files import remove_unfinished, write_json
from repro.framework import CPU, Device, chainer, choose_device, gpu_number
from repro.metrics.java import check_java
from repro.papers import load_recipe
from repro.pipeline.cores import warn_of_busy_cores
from repro.pipeline.doctor import Finding, attempt, describe_device, examine
from repro.pipeline.fetch import Consent, fetch_data
from repro.pipeline.figures import store_figures
from repro.pipeline.jobs import Workshop
from repro.pipeline.plan import Plan
from repro.pipeline.record import Recorder
from repro.pipeline.resuming import check_inputs, plan_for
from repro.pipeline.scheduling import Failures, run_in_turn, run_side_by_side
from repro.pipeline.scoring import finished_tests, score_tests
from repro.pipeline.slurm import run_on_slurm, slurm_options
from repro.progress import log
from repro.recipe.loading import expand_groups
from repro.report.comparison import Comparison
from repro.report.formats import section_as_text
from repro.report.layout import data_checks
from repro.report.writing import write_report
from repro.runs.folder import RunFolder
from repro.runs.provenance import provenance
from repro.runs.working import locked, logging_to


@dataclass(frozen=True)
class Options:
    data: Path
    out: Path
    overrides: Sequence[str] = ()
    device: str = "auto"
    seeds: int = 1
    jobs: int = 1
    slurm: Sequence[str] | None = None
    consent: Consent = field(default_factory=Consent)
    command: Sequence[str] = ()


def plans_for(sources: Sequence[str], options: Options) -> list[tuple[Plan, RunFolder]]:
    recipes = [load_recipe(source, options.overrides) for source in expand_groups(sources)]
    if len({recipe.name for recipe in recipes}) < len(recipes):
        raise InputError("two of the recipes have one name, and so one folder. Give each its own name.")
    plans = []
    for recipe in recipes:
        run = RunFolder(options.out / recipe.name)
        plan = plan_for(recipe, options.data, options.seeds, run)
        log.info(f"{recipe.name}: rows {', '.join(plan.rows)}")
        plans.append((plan, run))
    return plans


def _prepare(plan: Plan, run: RunFolder, device: Device, options: Options) -> Workshop:
    workshop, problems = Workshop(plan, run, device), []
    for topic, text, ok in examine(workshop, options.jobs, here=options.slurm is None):
        if ok:
            log.info(f"{plan.recipe.name}, {topic}: {text}")
        else:
            problems.append(text)
    if problems:
        raise InputError("\n".join(problems))
    workshop.release_resnet()
    return workshop


def _report_data(record: dict[str, Any]) -> None:
    if record["data_checks"]:
        log.info(section_as_text(data_checks(record["data_checks"])))
    for cause in dict.fromkeys(check["cause"] for check in record["data_checks"] if check["cause"]):
        log.warning(f"the data's counts are not the authors'. Likely cause: {cause}.")
    for note in record["data_notes"]:
        log.info(note)


def _train(workshop: Workshop, options: Options, slurm: dict[str, Any] | None) -> Failures:
    if slurm is not None:
        return run_on_slurm(workshop, options.device, slurm)
    return (
        run_side_by_side(workshop, options.device, options.jobs)
        if options.jobs > 1
        else run_in_turn(workshop)
    )


def _execute(workshop: Workshop, options: Options, slurm: dict[str, Any] | None) -> Comparison:
    plan, run = workshop.plan, workshop.run
    with locked(run.path):
        # Another process may have worked here since the plan was made.
        now = plan_for(plan.recipe, plan.data, plan.seeds, run)
        if (now.rows, now.seeds) != (plan.rows, plan.seeds):
            raise InputError(f"another process has extended {run.path} meanwhile. Run the command again.")
        check_inputs(plan, run)
        remove_unfinished(run.path)
        recorder = Recorder(
            run, plan, provenance(list(options.command), chainer.__version__, workshop.device.gpu_name())
        )
        with logging_to(run):
            _report_data(recorder.record)
            if slurm is None:
                with recorder.stage("features"):
                    workshop.extract_features()
            with recorder.stage("training"):
                recorder.save(failures=_train(workshop, options, slurm))
            with recorder.stage("scoring"):
                tests = [
                    t
                    for t in finished_tests(plan, run)
                    if not t.folder.statistics_file(t.data.language).exists()
                ]
                for test, document in zip(tests, score_tests(plan.recipe, tests), strict=True):
                    write_json(test.folder.statistics_file(test.data.language), document, indent=None)
            with recorder.stage("figures"):
                store_figures(workshop)
            recorder.save(status="failed" if recorder.record["failures"] else "finished")
            with recorder.stage("report"):
                return write_report(run)


def run_recipes(sources: Sequence[str], options: Options) -> Iterator[tuple[RunFolder, Comparison]]:
    plans = plans_for(sources, options)
    slurm = None if options.slurm is None else slurm_options(options.slurm)
    gpu_number(options.device)  # refuses a misspelling, under --slurm too
    device = choose_device(options.device) if slurm is None else CPU  # each node chooses its own
    log.info(f"device: {describe_device(device) if slurm is None else options.device}")
    if slurm is None and device == CPU:
        warn_of_busy_cores(options.jobs)
    fetched = fetch_data([plan for plan, _ in plans], options.consent)
    workshops = [_prepare(plan, run, device, options) for plan, (_, run) in zip(fetched, plans, strict=True)]
    while workshops:
        workshop = workshops.pop(0)  # so that its features leave the GPU before the next one's arrive
        yield workshop.run, _execute(workshop, options, slurm)


def diagnose(sources: Sequence[str], options: Options) -> Iterator[Finding]:
    plans = plans_for(sources, options)
    gpu_number(options.device)
    yield (found := attempt("device", lambda: describe_device(choose_device(options.device))))
    if not plans:
        yield attempt("java", check_java)
    for plan, run in plans:
        workshop = Workshop(plan, run, choose_device(options.device) if found.ok else CPU)
        for finding in examine(workshop, here=found.ok):
            yield finding._replace(topic=f"{plan.recipe.name}, {finding.topic}")

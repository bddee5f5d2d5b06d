"""One run from start to end: features, training, scores, figures and report."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from repro.backend import Backend
from repro.errors import InputError
from repro.experiment.comparability import UNNAMED
from repro.experiment.figures import store_figures
from repro.experiment.jobs import extract_features
from repro.experiment.record import Recorder
from repro.experiment.resuming import check_inputs, check_settings, has_begun
from repro.experiment.scoring import store_missing_statistics
from repro.experiment.state import RunState
from repro.files import remove_unfinished
from repro.framework import Device
from repro.progress import log
from repro.report.formats import section_as_text
from repro.report.layout import data_checks
from repro.report.writing import write_report
from repro.store.extension import adopt, copy_missing_jobs, extensions
from repro.store.folder import RunFolder
from repro.store.records import Attempt, RunRecord
from repro.store.working import locked, logging_to
from repro.verdict.table import Table

Failures = dict[str, str]  # by a job's title, the cause


class Executor(ABC):
    """Runs the unfinished jobs, each after what it needs. One that fails stops only those that need it."""

    local = True  # false if other machines do the heavy work, the features included
    jobs_at_once = 1  # on this machine

    def share_of(self, device: Device, jobs: int) -> Device:
        """What each of so many jobs can expect to have of the device."""
        return device

    @abstractmethod
    def train(self, state: RunState, backend: Backend) -> Failures: ...


def _log_data_checks(record: RunRecord, warned_of: Sequence[str]) -> None:
    if record.data_checks:
        log.info(section_as_text(data_checks(record.data_checks)))
    for cause in dict.fromkeys(check.cause for check in record.data_checks if check.cause):
        log.warning(f"the data's counts are not the authors'. Likely cause: {cause}.")
    for note in record.data_notes:
        if note not in warned_of:
            log.info(note)
    if record.data_name == UNNAMED:
        log.warning("the data is not the paper's. Name it for the tables with --set data.name=NAME")


def _check_again(state: RunState) -> None:
    """Another process may have worked here since the plan was made."""
    plan, run = state.plan, state.home
    check_settings(plan.recipe, run)
    if has_begun(run) and ({*run.record().rows} - {*plan.rows} or {*run.record().seeds} - {*plan.seeds}):
        raise InputError(f"another process has extended {run.path} meanwhile. Run the command again.")
    check_inputs(state)


def _work(
    state: RunState, backend: Backend, executor: Executor, attempt: Attempt, lines: Sequence[str]
) -> Table:
    plan, run = state.plan, state.run
    remove_unfinished(run.path)
    recorder = Recorder(state, attempt)
    record = recorder.record
    with logging_to(run, lines):
        _log_data_checks(record, plan.text_warnings)
        if executor.local:
            with recorder.stage("features"):
                extract_features(plan, backend)
        with recorder.stage("training"):
            record.failures = executor.train(state, backend)
        with recorder.stage("scoring"):
            store_missing_statistics(plan, run)
        with recorder.stage("figures"):  # a few images, which need no speed and so no self-check
            store_figures(state, Backend(backend.device))
        record.status = "failed" if record.failures else "finished"
        recorder.save()
        with recorder.stage("report"):
            return write_report(run)


def _loses_a_job(state: RunState) -> bool:
    had = (state.home.job(job.name, seed, job.is_row) for job, seed in state.unfinished())
    return any(folder.summary_file.exists() for folder in had)


def run_stages(
    state: RunState, backend: Backend, executor: Executor, attempt: Attempt, preflight: Sequence[str]
) -> tuple[RunFolder, Table]:
    """Return the table, and the folder that has it. `preflight` has the lines that were logged so far."""
    with locked(state.home.path):
        _check_again(state)
        if not state.extends:
            for extension in extensions(state.home):
                log.info(f"{extension.path} is unfinished. The command that began it goes on with it")
            return state.run, _work(state, backend, executor, attempt, preflight)
        log.info(f"working in {state.run.path}, so that the present table stands until the new one is whole")
        with locked(state.run.path):
            copy_missing_jobs(state.home, state.run)
            table = _work(state, backend, executor, attempt, preflight)
        if _loses_a_job(state):
            return state.run, table
        adopt(state.home, state.run)
        return state.home, table

"""One run from start to end: features, training, scores, figures and report."""

from abc import ABC, abstractmethod

from repro.backend import Backend
from repro.errors import InputError
from repro.files import remove_unfinished
from repro.pipeline.figures import store_figures
from repro.pipeline.jobs import extract_features
from repro.pipeline.record import Recorder
from repro.pipeline.resuming import check_inputs, plan_for
from repro.pipeline.scoring import store_missing_statistics
from repro.pipeline.state import RunState
from repro.progress import log
from repro.report.formats import section_as_text
from repro.report.layout import data_checks
from repro.report.writing import write_report
from repro.runs.records import Attempt, RunRecord
from repro.runs.working import locked, logging_to
from repro.verdict.table import Table

Failures = dict[str, str]  # by a job's title, the cause


class Executor(ABC):
    """Runs the unfinished jobs, each after what it needs. One that fails stops only those that need it."""

    local = True  # false if other machines do the heavy work, the features included
    jobs_at_once = 1  # on this machine

    @abstractmethod
    def train(self, state: RunState, backend: Backend) -> Failures: ...


def _log_data_checks(record: RunRecord) -> None:
    if record.data_checks:
        log.info(section_as_text(data_checks(record.data_checks)))
    for cause in dict.fromkeys(check.cause for check in record.data_checks if check.cause):
        log.warning(f"the data's counts are not the authors'. Likely cause: {cause}.")
    for note in record.data_notes:
        log.info(note)


def run_stages(state: RunState, backend: Backend, executor: Executor, attempt: Attempt) -> Table:
    plan, run = state.plan, state.run
    with locked(run.path):
        # Another process may have worked here since the plan was made.
        now = plan_for(plan.recipe, plan.data, plan.seeds, run)
        if (now.rows, now.seeds) != (plan.rows, plan.seeds):
            raise InputError(f"another process has extended {run.path} meanwhile. Run the command again.")
        check_inputs(plan, run)
        remove_unfinished(run.path)
        recorder = Recorder(run, plan, attempt)
        record = recorder.record
        with logging_to(run):
            _log_data_checks(record)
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

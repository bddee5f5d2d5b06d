"""One job after another, in this process."""

from repro.backend import Backend
from repro.experiment.jobs import JobRunner
from repro.experiment.stages import Executor, Failures
from repro.experiment.state import RunState
from repro.experiment.watching import blocked, note_failure


class InProcess(Executor):
    def train(self, state: RunState, backend: Backend) -> Failures:
        failures: Failures = {}
        runner = JobRunner(state, backend)
        for job, seed in state.unfinished():
            # A job is up to date again if the model that it builds on came out as before.
            if blocked(failures, job, seed) or state.summary(job, seed):
                continue
            try:
                runner.train_and_test(job, seed)
            except FloatingPointError as error:
                note_failure(
                    failures, job, seed, f"{error}, so it has diverged; the last good checkpoint is kept"
                )
        return failures

"""`repro compare`: a run or an archive beside the paper, or beside another."""

from contextlib import ExitStack
from pathlib import Path

from repro.errors import InputError
from repro.files import printable
from repro.progress import log
from repro.runs.bag import hash_problems, open_run
from repro.runs.folder import RunFolder
from repro.runs.job_checks import refuse_jobs, stored_run_problems
from repro.runs.results import Results
from repro.verdict.comparison import against_paper
from repro.verdict.table import Table
from repro.verdict.two_runs import against_run


def compare_runs(first: Path, other: Path | None, figures: Path | None) -> Table:
    with ExitStack() as stack:

        def results(path: Path) -> Results:
            run, bag, problems = stack.enter_context(open_run(path))
            # Models stay packed here, so they seem to be missing.
            problems += [p for p in (hash_problems(bag) if bag else []) if ".npz is missing" not in p]
            if problems:
                raise InputError(
                    f"{path} is not as it was archived: {printable(problems[0])}. See `repro verify`."
                )
            found = Results(run)
            refuse_jobs(RunFolder(path), stored_run_problems(run, with_models=False))
            return found

        if other:
            return against_run(results(first), results(other))
        table = against_paper(found := results(first))
        if figures:
            from repro.report.drawing import write_figures  # matplotlib takes long to import

            log.info(f"{figures} has {', '.join(write_figures(found, table, figures, ['svg', 'pdf']))}")
        return table

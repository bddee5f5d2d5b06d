"""`repro compare`: a run or an archive beside the paper, or beside another."""

from contextlib import ExitStack
from pathlib import Path

from repro.errors import InputError
from repro.files import printable
from repro.runs.bag import hash_problems, open_run
from repro.runs.results import Results
from repro.verdict.comparison import against_paper, against_run
from repro.verdict.table import Table


def compare_runs(first: Path, other: Path | None) -> Table:
    with ExitStack() as stack:

        def results(path: Path) -> Results:
            run, bag, problems = stack.enter_context(open_run(path))
            # Models stay packed here, so they seem to be missing.
            problems += [p for p in (hash_problems(bag) if bag else []) if ".npz is missing" not in p]
            if problems:
                raise InputError(
                    f"{path} is not as it was archived: {printable(problems[0])}. See `repro verify`."
                )
            return Results(run)

        return against_run(results(first), results(other)) if other else against_paper(results(first))

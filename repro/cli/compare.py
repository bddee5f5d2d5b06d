"""`repro compare`: a run or an archive beside the paper, or beside another."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

from repro.cli.options import (
    fail,
    user_path,
)
from repro.errors import InputError
from repro.files import printable
from repro.progress import log
from repro.report.formats import render
from repro.store.bag import hash_problems, open_run
from repro.store.folder import RunFolder
from repro.store.job_checks import refuse_jobs, stored_run_problems
from repro.store.results import Results
from repro.verdict.comparison import against_paper, check_failures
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


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, metavar="RUN")
    parser.add_argument("other", type=user_path, nargs="?", metavar="OTHER_RUN")
    parser.add_argument("--format", choices=["text", "markdown", "csv", "latex", "json"], default="text")
    parser.add_argument(
        "--check", action="store_true", help="exit 1 unless comparable, complete and consistent"
    )
    parser.add_argument(
        "--details", action="store_true", help="add each cell, the diagnostics and every reason"
    )
    parser.add_argument(
        "--figures", type=user_path, metavar="DIR", help="write the figures there, as PDF and SVG"
    )


def main(arguments: Namespace) -> int:
    if arguments.other and (arguments.check or arguments.figures):
        raise InputError("--check and --figures set one run against the paper. Leave out the other run.")
    table = compare_runs(arguments.run, arguments.other, arguments.figures)
    print(render(table, arguments.format, arguments.details), end="")
    return fail(check_failures(table)) if arguments.check else 0

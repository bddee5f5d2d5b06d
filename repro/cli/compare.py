"""`repro compare`: a run or an archive beside the paper, or beside another."""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext

from repro.cli.options import fail, user_path
from repro.errors import InputError
from repro.progress import log
from repro.report.formats import render
from repro.report.loading import checked_results
from repro.report.wording import comparison_table
from repro.report.writing import write_figures
from repro.verdict.cells import check_failures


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
    second = checked_results(arguments.other) if arguments.other else nullcontext()
    with checked_results(arguments.run) as results, second as other:
        table = comparison_table(results, other)
        if arguments.figures:
            paths = write_figures(results, table, arguments.figures)
            log.info(f"{arguments.figures} has {', '.join(path.name for path in paths)}")
    print(render(table, arguments.format, arguments.details), end="")
    return fail(check_failures(table)) if arguments.check else 0

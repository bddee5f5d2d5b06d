"""One function for each command. Each imports what it needs, so that comparing never loads Chainer."""

from argparse import Namespace


def run(arguments: Namespace) -> int:
    from repro.pipeline.run import run_recipes

    overrides = arguments.set + ([f"rows={arguments.rows!r}"] if arguments.rows else [])
    command = ["repro", *arguments.argv]
    run_recipes(
        arguments.recipes,
        arguments.data,
        arguments.out,
        overrides,
        arguments.seeds,
        arguments.device,
        command,
    )
    return 0

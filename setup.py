"""Builds the package. Metadata is in pyproject.toml; build_support/ adds Chainer to the wheel."""

from setuptools import find_namespace_packages, setup

CONFIGS = "repro.original_configs"

setup(
    packages=[
        *find_namespace_packages(include=["repro", "repro.*"], exclude=["*__pycache__*"]),
        CONFIGS,
        f"{CONFIGS}.demo",
        f"{CONFIGS}.departures",
        f"{CONFIGS}.reported",
        f"{CONFIGS}.sources",
    ],
    package_dir={"repro": "repro", CONFIGS: "original_configs"},
    package_data={"": ["*.toml", "*.jinja", "CHAINER_LICENSE", "source.json"]},
)

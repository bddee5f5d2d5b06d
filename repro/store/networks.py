"""The fingerprints of the networks as they are shipped: original_configs/sources/networks.toml."""

from functools import cache

from repro.files import configs_folder
from repro.recipe import read_toml
from repro.records import validated
from repro.store.records import Fingerprint


@cache
def _shipped() -> dict[str, dict[str, Fingerprint]]:
    path = configs_folder() / "sources" / "networks.toml"
    return validated(dict[str, dict[str, Fingerprint]], read_toml(path), path, "Restore it.")


def shipped_network(paper: str, job: str) -> Fingerprint | None:
    """Return the fingerprint of one of the paper's jobs, or None for a job that the paper does not have."""
    networks = _shipped().get(paper, {})
    return networks.get(job) or networks.get("*")

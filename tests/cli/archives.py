"""Looking into archives."""

import io
import zipfile

ROW = "rows/en/seed-0"


def members(archive):
    """Each member's name and bytes, with the arrays of models unpacked."""
    with zipfile.ZipFile(archive) as file:
        found = {name: name.encode() + file.read(name) for name in file.namelist()}
    for name in [name for name in found if name.endswith(".npz")]:
        found[name] += b"".join(members(io.BytesIO(found[name][len(name) :])).values())
    return found


def holding(archive, text):
    return [name for name, raw in members(archive).items() if text.lower().encode() in raw.lower()]

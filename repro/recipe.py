"""Finds a recipe, follows `extends`, applies --set, and explains what is wrong with the result."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from repro.errors import InputError, refuse_any
from repro.files import configs_folder, read_text
from repro.settings import Recipe, flatten

MAX_RECIPE_BYTES = 1 << 20
MAX_NESTING = 16  # of `extends`, and of tables and arrays
AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


def shipped_recipes() -> dict[str, Path]:
    folder = configs_folder()
    return {path.stem: path for path in [*sorted(folder.glob("*.toml")), *sorted(folder.glob("demo/*.toml"))]}


def expand_groups(sources: Iterable[str]) -> list[str]:
    groups = read_toml(configs_folder() / "sources" / "groups.toml")
    return list(dict.fromkeys(name for source in sources for name in groups.get(source, [source])))


def _too_deep(value: Any, allowed: int = MAX_NESTING) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return allowed < 0 or any(_too_deep(child, allowed - 1) for child in children)


def read_toml(path: Path) -> dict[str, Any]:
    too_deep = InputError(f"{path} nests deeper than the limit of {MAX_NESTING} levels. Is it a recipe?")
    text = re.sub(r"\r\n?", "\n", read_text(path, MAX_RECIPE_BYTES))
    if re.search(r"(?m)^[^=\n#]{2000}", text):  # tomllib takes quadratic time over a dotted key
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend that line.") from error
    if _too_deep(table):
        raise too_deep
    return table


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged


def split_file_beside(settings: dict[str, Any], folder: Path) -> None:
    """A split belongs to its recipe, so it is looked for in the recipe's folder before the data folder."""
    name = flatten(settings).get("split.file")
    if isinstance(settings.get("split"), dict) and isinstance(name, str) and (folder / name).is_file():
        settings["split"]["file"] = str((folder / name).absolute())


def _read_with_parents(source: str, folder: Path, depth: int = 0) -> dict[str, Any]:
    shipped = shipped_recipes()
    path = shipped.get(source) or folder / Path(source).expanduser()
    if not path.is_file():
        raise InputError(
            f"there is no recipe {path}. Give a TOML file, or one of: {', '.join(shipped)}, all, demo."
        )
    if depth > MAX_NESTING:
        raise InputError(
            f"{path}: `extends` goes in a circle, or over {MAX_NESTING} deep. Shorten the chain."
        )
    table = read_toml(path)
    if depth == 0 and "name" not in table:
        raise InputError(f'{path} has no name. Begin it with name = "...", which names the run\'s folder.')
    split_file_beside(table, path.parent)
    parent = table.pop("extends", None)
    if parent is None:
        return table
    if not isinstance(parent, str):
        raise InputError(f"{path}: `extends` must be the name or path of one recipe, in quotes.")
    return _merge(_read_with_parents(parent, path.parent, depth + 1), table)


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals or not re.fullmatch(rf"[\w+-]+(\.[\w+-]+){{0,{MAX_NESTING}}}", key.strip()):
        raise InputError(f"--set {override}: write KEY=VALUE, such as --set train.epochs=3.")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return key.strip(), text.strip()  # text needs no quotes


def with_values(settings: dict[str, Any], values: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the nested settings with each dotted key set to its value."""
    for key, value in values:
        for part in reversed(key.split(".")):
            value = {part: value}
        settings = _merge(settings, value)
    return settings


def with_overrides(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    return with_values(settings, map(_parse_override, overrides))


def read_settings(source: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    settings = with_overrides(_read_with_parents(source, Path()), overrides)
    if any(override.strip().startswith("split") for override in overrides):
        split_file_beside(settings, Path())
    return settings


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """By dotted key. None stands for a setting that one side lacks."""
    a = flatten(first)
    b = flatten(second)
    return {key: (a.get(key), b.get(key)) for key in a | b if a.get(key) != b.get(key)}


def describe_value(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def _known_keys(model: Any, prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        nested = hasattr(field.annotation, "model_fields")
        keys += [prefix + name, *(_known_keys(field.annotation, f"{prefix}{name}.") if nested else ())]
    return keys


def validate(kind: type[AnyRecipe], settings: Mapping[str, Any], source: object) -> AnyRecipe:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problems = []
        for found in error.errors():
            key = ".".join(map(str, found["loc"]))
            message = found["msg"].removeprefix("Value error, ")
            if found["type"] == "extra_forbidden":
                key = next(iter(flatten({key: found["input"]})), key)
                close = difflib.get_close_matches(key, _known_keys(kind), 1)
                problems.append(f"{key} is not a setting" + (f"; did you mean {close[0]}?" if close else ""))
            elif found["type"] == "missing":
                problems.append(f"{key} is missing")
            elif found["type"] == "value_error":
                problems.append(message)
            else:
                problems.append(f"{key} = {found['input']!r:.60}: {message[0].lower()}{message[1:]}")
        refuse_any(problems, f"the recipe {source} cannot be used", "docs/recipes.md lists the settings.")
        raise

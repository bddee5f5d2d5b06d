"""The base of every typed record, and the one way to read one: validated, with the file and field named."""

from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator

from repro.errors import refuse_any
from repro.files import json_text, read_json

RESTORE = "Restore it from a copy, or begin a new run in another folder."
Value = TypeVar("Value")


class Record(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", allow_inf_nan=False)

    @model_validator(mode="after")
    def _no_field_is_misspelt(self) -> Self:
        """An earlier version's file may lack a field, and a later one's may add one. None does both."""
        if self.model_extra and (absent := type(self).model_fields.keys() - self.model_fields_set):
            unknown = ", ".join(self.model_extra)
            raise ValueError(f"it has the unknown {unknown}, and lacks {', '.join(sorted(absent))}")
        return self

    def as_json(self) -> dict[str, Any]:
        """Just the fields that were given."""
        return self.model_dump(mode="json", exclude_unset=True)

    def json_text(self, indent: int | None = 1) -> str:
        return json_text(self.as_json(), indent)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def validated(kind: type[Value], value: object, source: object, next_step: str = RESTORE) -> Value:
    try:
        return _adapter(kind).validate_python(value)  # type: ignore[arg-type]  # classes are hashable
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, found['loc'])) or 'the file'}: {found['msg'].removeprefix('Value error, ')}"
            for found in error.errors()
        ]
        refuse_any(problems, f"{source} is not as it should be", next_step)
        raise


def read_record(kind: type[Value], path: Path, next_step: str = RESTORE) -> Value:
    return validated(kind, read_json(path), path, next_step)

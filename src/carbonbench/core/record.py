"""The base of typed JSON that is stored."""

from typing import Any

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

# Unlike `float`, it leaves a whole number as it was written.
Number = int | float


class Record(BaseModel):
    """It dumps what it was given: no field that was never set, and any that a later release added.

    It is false if it states nothing.
    """

    model_config = ConfigDict(extra="allow", defer_build=True)

    @model_serializer(mode="wrap")
    def _as_given(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        given = self.model_fields_set
        return {name: value for name, value in dump(self).items() if name in given}

    def __bool__(self) -> bool:
        return bool(self.model_fields_set)

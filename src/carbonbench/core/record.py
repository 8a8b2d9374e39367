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

    # TRANSITION
    def __getitem__(self, name: str) -> Any:
        return self.model_dump()[name]

    def __contains__(self, name: str) -> bool:
        return name in self.model_fields_set

    def get(self, name: str, default: Any = None) -> Any:
        return self.model_dump().get(name, default)

    def keys(self) -> Any:
        return self.model_dump().keys()

    def items(self) -> Any:
        return self.model_dump().items()

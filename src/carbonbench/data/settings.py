"""The `dataset` of a task."""

from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    field_validator,
    model_validator,
)

from carbonbench.core.errors import UserError
from carbonbench.core.settings import Settings

AUTO = "auto"
# As a `group`: no column, but near-duplicates all the same.
DUPLICATES = "duplicates"
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else (given,)),
]


class Dataset(Settings):
    """`path` says where the data is, and `input` to `time` name its columns."""

    # A column, class or domain may be called 2024.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: Annotated[str, Field(min_length=1)]
    """A catalogue name, a file, a folder, or `hf://datasets/OWNER/NAME` with any of `@REVISION`,
    `/CONFIG` and `/SPLIT` after it. A catalogue name wins: write `./digits` for your own."""
    test: Annotated[str, Field(min_length=1)] | None = None
    """A table that is the fixed test set, so that `path` is the training part. The task then has
    `split: official`, and by default one episode that learns from all of `path`."""
    input: Names = ()
    """The input's column, several, or a pattern such as `"pixel*"`. Default: found by its name."""
    label: str | tuple[str, ...] | None = None
    """The column of classes, numbers, tags or answers; or a list or pattern of columns, one for
    each class. Default: found by its name."""
    domain: str | None = AUTO
    """The column of domains. An episode takes all its examples from one. `none` ignores the data's
    own. `auto` finds the column under `regime: cross_domain` or with `domains`."""
    group: str | None = AUTO
    """The column that tells rows which belong together, such as one patient's. They stay on one
    side of every split, as near-duplicates do. `auto` finds such columns by their names,
    `duplicates` uses no column, and `none` joins no near-duplicates either."""
    near_duplicates: StrictBool = True
    """`false` joins rows by their `group` column alone."""
    part: str | None = None
    """The column of train, validation and test, for `split: official`."""
    language: str | None = None
    """The column of languages. An episode takes all its examples from one."""
    topic: str | None = None
    """The column that `shift.topic` reads."""
    time: str | None = None
    """The column that `shift.time` reads: numbers or dates."""
    domains: Names = ()
    """Keeps only these domains. Default: all."""
    languages: Names = ()
    """Keeps only these languages. Default: all."""
    classes: Names = ()
    """Keeps only these classes. In tagging and multi-label tasks every row stays, without its
    other classes. Default: all."""
    parts: Names = ()
    """Keeps only these of the makers' parts. Default: all."""
    descriptions: str | None = None
    """A table with `class` and `description`, or a JSON or YAML map, for `shift: {labels:
    described}` and for the knob `names`."""
    unlabelled: str | None = None
    """A table or folder of further inputs, without labels. They join each hold-out's support."""
    range: tuple[float, float] | None = None
    """A regression's lowest and highest target. Default: the data's own."""
    sheet: str | None = None
    """A workbook's sheet, where several could hold the data."""
    lists: str | None = None
    """A folder with a list of classes or of media files for each part, or one such list. An entry
    is a class, or a file with or without its class's number. What is not listed is left out, and
    `/rot090` after a class makes a new class of its rotated images."""
    root: str | None = None
    """The folder that a table's or a list's media paths start from."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given

    @field_validator("domain", "group", mode="before")
    @classmethod
    def _none_by_any_name(cls, given: Any) -> Any:
        return None if given is False or given in ("none", "None") else given

    @model_validator(mode="after")
    def _ordered_range(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("The range is empty. Write it as [lowest, highest].")
        return self

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label or ()

    def column(self, role: str) -> str | None:
        """The column that is named for a role, if one is."""
        name = getattr(self, role)
        return None if name == AUTO or (role, name) == ("group", DUPLICATES) else name

    def as_published(self) -> Self:
        """For an official split, which only a `group` that is named may change."""
        group = None if self.group in (AUTO, DUPLICATES) else self.group
        return self.model_copy(update={"group": group, "near_duplicates": False})

    def refuse(self, keys: tuple[str, ...], reason: str, hint: str = "") -> None:
        """For keys that would have no effect on this kind of data."""
        for key in keys:
            if getattr(self, key) not in (Dataset.model_fields[key].default, None):
                raise UserError(f"`{key}` does not apply: {reason}.", f"Remove it. {hint}".strip())

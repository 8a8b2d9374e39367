"""What a user subclasses to bring a model of their own, and what a plan learns of that class."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, get_args

from typing_extensions import TypeVar

from carbonbench.core.errors import UserError, listed
from carbonbench.core.files import user_path
from carbonbench.core.inputs import Modality
from carbonbench.core.plugins import Plugin, forgetting_modules, load_plugin

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

InputT = TypeVar("InputT", default=Any)


class BackbonePlugin(ABC, Generic[InputT]):
    """A frozen model of your own, which a study names as `backbone: "file.py:Class"`.

    For a type checker, give the type of one input, as in `BackbonePlugin[str]`.
    """

    # An input is a `str`, an RGB `PIL.Image`, an `Audio`, a tuple of floats or an `ImageText`.
    modality: ClassVar[Modality] = "text"
    # The files and folders that it reads by `self.path`: beside its own file, or else in the
    # working directory. Their content enters the key, and an export holds them.
    files: ClassVar[Sequence[str]] = ()
    # It runs on `self.device` in `self.precision`. Otherwise its worker sees no GPU.
    needs_device: ClassVar[bool] = False
    # The most inputs that `embed` is given at once.
    batch_size: ClassVar[int] = 64

    # The harness sets these before `load`, so a subclass's `__init__` takes no arguments.
    device: str = "cpu"
    precision: str = "fp32"
    _paths: Mapping[str, str] | None = None

    def load(self) -> None:
        """Runs once a worker, as start-up."""

    @abstractmethod
    def embed(self, inputs: list[InputT]) -> "ArrayLike":
        """[inputs, width], as an array or a tensor. A row must depend on its own input alone."""

    def flops(self, inputs: list[InputT]) -> float | None:
        """What `embed` computes on these inputs, at two for a multiply-add. None is unknown."""
        return None

    def tokens(self, inputs: list[InputT]) -> int | None:
        """How many `embed` reads of these inputs. None is unknown."""
        return None

    def path(self, name: str) -> Path:
        """Where one of `files` lies, which in an exported model is inside its folder."""
        if name not in self.files:
            cause = f"{type(self).__name__} reads '{name}', which is not among its `files`."
            raise UserError(cause, "Add it there, so that a change to it runs the study again.")
        return user_path(self._paths[name] if self._paths else name)


def load_backbone(reference: str) -> Plugin[BackbonePlugin]:
    found = load_plugin(reference, "backbone class", BackbonePlugin)
    _check_class(found.cls)
    return found


def inspect_backbone(reference: str) -> Plugin[BackbonePlugin]:
    """Loads the class and forgets its modules, so that the next plug-in can reuse their names."""
    with forgetting_modules():
        return load_backbone(reference)


def find_file(name: str, reference: str) -> Path:
    """One of the `files` of the class with this reference."""
    beside = user_path(reference.rpartition(":")[0]).parent / user_path(name)
    for path in (beside, user_path(name)):
        if files_under(path):
            return path
    raise UserError(
        f"{reference} declares '{name}', which is missing or holds no file.",
        f"Put it beside the plug-in's file or in {Path.cwd()}, or give its whole path.",
    )


def files_under(path: Path) -> list[str]:
    """From `path`, so a file gives "." alone. Hidden ones, such as git's, decide no output."""
    found = (own.relative_to(path) for own in (path, *path.rglob("*")) if own.is_file())
    return sorted(
        own.as_posix()
        for own in found
        if not any(part.startswith(".") or part == "__pycache__" for part in own.parts)
    )


def _check_class(cls: type[BackbonePlugin]) -> None:
    name, files, known = cls.__name__, cls.files, get_args(Modality)
    if cls.modality not in known:
        raise UserError(f"{name}.modality is {cls.modality!r}.", f"Use one of: {listed(known)}.")
    if not (isinstance(files, list | tuple) and all(isinstance(f, str) and f for f in files)):
        cause = f"{name}.files is {files!r:.60}, and no list of paths."
        raise UserError(cause, 'Write it as ["weights.pt"].')
    if type(cls.batch_size) is not int or cls.batch_size < 1:
        raise UserError(f"{name}.batch_size is {cls.batch_size!r}.", "Give a number from 1 up.")
    try:
        inspect.signature(cls).bind()
    except TypeError:
        cause = f"{name}.__init__ needs arguments, and is given none."
        raise UserError(cause, "Make a subclass for each setting, and build in `load`.") from None

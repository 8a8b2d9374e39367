"""What a program passes to `predict`, as the method saw the rows that it was fitted on."""

import io
import os
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np

from carbonbench.core import media
from carbonbench.core.data_table import text_of
from carbonbench.core.errors import UserError, listed
from carbonbench.core.inputs import Audio, ImageText
from carbonbench.deploy.manifest import InputForm


class BadInput(UserError, ValueError):
    """Something that cannot be predicted was passed."""


def read_inputs(given: Any, form: InputForm) -> Iterator[Any]:
    """One at a time, so that they may come from a generator of any length."""
    if "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame):
        given = _rows_of(given, form)
    if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
        cause = f"The inputs must be a list, and this is one {type(given).__name__}."
        raise BadInput(cause, "For a single input, write predict([input]).")
    for at, item in enumerate(given):
        try:
            if _is_missing(item):
                raise UserError(f"It is missing ({item!r}).", "Fill it in, or leave it out.")
            yield _READERS[form.modality](item, form)
        except UserError as error:
            raise BadInput(error.cause, error.fix, f"input {at}") from None


def made_up(form: InputForm) -> list[Any]:
    """Inputs that are the same everywhere, and none of the user's."""
    from PIL import Image

    texts = ["Where is my order?\nIt has not come.", "Thank you.\nI would like to pay by card."]
    waves = np.sin(np.arange(1, 3)[:, None] * np.arange(1, 1 + (form.width or 12288)) / 7)
    if form.modality == "text":
        return texts
    if form.modality == "features":
        return list(map(tuple, waves.tolist()))
    if form.modality == "audio":
        return [Audio(wave.astype(np.float32), 16000) for wave in waves]
    images = [Image.fromarray((127 * (1 + w)).astype(np.uint8).reshape(64, 64, 3)) for w in waves]
    return images if form.modality == "image" else list(map(ImageText, images, texts))


def _rows_of(frame: Any, form: InputForm) -> Iterator[Any]:
    """By the names of the columns that it was fitted on, joined as they were."""
    columns = {text_of(column): column for column in frame.columns}
    fix = "Pass a Series, a list or an array instead."
    if not form.columns:
        raise BadInput("The model was not fitted on a table, so it knows no columns.", fix)
    if lacking := [name for name in form.columns if name not in columns]:
        raise BadInput(f"The DataFrame lacks the input columns {listed(lacking)}.", fix)
    for row in frame[[columns[name] for name in form.columns]].itertuples(index=False, name=None):
        if len(row) == 1 and (form.modality != "features" or np.ndim(row[0])):
            yield row[0]
        elif form.modality == "features":
            yield row
        elif form.modality == "text":
            yield _joined(row) or None
        else:
            at = next((at for at, cell in enumerate(row) if _is_an_image(cell)), 0)
            yield row[at], _joined(row[:at] + row[at + 1 :])


def _joined(cells: Iterable[Any]) -> str:
    return "\n".join(filter(None, (text_of(cell) for cell in cells if not _is_missing(cell))))


def _is_an_image(cell: Any) -> bool:
    if isinstance(cell, str):
        return Path(cell).suffix.lower() in media.SUFFIXES
    return not np.isscalar(cell) or isinstance(cell, bytes)


def _text(item: Any, _: InputForm) -> str:
    if not isinstance(item, str):
        raise _wrong(item, "a string")
    return text_of(str(item))


def _features(item: Any, form: InputForm) -> tuple[float, ...]:
    try:
        row = np.asarray(item, dtype=float)
    except (TypeError, ValueError):
        row = np.empty(())
    if row.shape != (form.width,):
        raise _wrong(item, f"a row of {form.width} numbers")
    if not np.isfinite(row).all():
        at = int(np.isfinite(row).argmin())
        raise UserError(f"Its feature {at} is {row[at]}.", "Fill it in, or leave the row out.")
    return tuple(row.tolist())


def _image(item: Any, _: InputForm) -> Any:
    from PIL import Image

    if (
        isinstance(item, np.ndarray)
        and item.dtype == np.uint8
        and item.shape[2:] in ((), (3,), (4,))
    ):
        item = Image.fromarray(item)
    if isinstance(item, Image.Image):
        return media.upright_rgb(item)
    return media.decode("image", _content(item, "a path, bytes, a PIL image or an array of uint8"))


def _audio(item: Any, _: InputForm) -> Audio:
    from scipy.io import wavfile

    wanted = "a path, bytes, or a pair (samples, rate)"
    match (item.samples, item.rate) if isinstance(item, Audio) else item:
        case [samples, int() | np.integer() as rate] if rate > 0:
            # Through a file's bytes, which scales integers and mixes channels as for a file.
            try:
                wavfile.write(buffer := io.BytesIO(), rate, np.asarray(samples))
            except (ValueError, IndexError):
                raise _wrong(item, wanted) from None
            item = buffer.getvalue()
    return media.decode("audio", _content(item, wanted))


def _image_text(item: Any, form: InputForm) -> ImageText:
    match (item.image, item.text) if isinstance(item, ImageText) else item:
        case [image, text]:
            return ImageText(_image(image, form), _text(text, form))
    raise _wrong(item, "a pair (image, text)")


_READERS: dict[str, Callable[[Any, InputForm], object]] = {
    "text": _text,
    "features": _features,
    "image": _image,
    "audio": _audio,
    "image_text": _image_text,
}


def _content(item: Any, wanted: str) -> bytes:
    if isinstance(item, bytes):
        return item
    if not isinstance(item, str | os.PathLike):
        raise _wrong(item, wanted)
    try:
        return Path(item).read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UserError(f"'{item}' cannot be read ({reason}).", "Check the path.") from None


def _wrong(item: Any, wanted: str) -> UserError:
    return UserError(f"It is {reprlib.repr(item)}.", f"Give {wanted} for each input.")


def _is_missing(item: Any) -> bool:
    is_nan = isinstance(item, float | np.floating) and np.isnan(item)
    return item is None or is_nan or type(item).__name__ in ("NAType", "NaTType")

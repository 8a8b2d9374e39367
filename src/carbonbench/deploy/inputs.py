"""What a program passes to `predict`: the runtime's inputs, with audio and images with text."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from carbonbench.core import media
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Audio, ImageText
from carbonbench.data.own.hugging_face import as_arrow, is_dataset
from carbonbench.runtime import predict as runtime
from carbonbench.runtime.predict import InputForm, ModelError


class BadInput(UserError, ValueError):
    """Something that cannot be predicted was passed."""


@contextmanager
def raising(kind: type[UserError]) -> Iterator[None]:
    """The runtime imports nothing of ours, and so has an error of its own."""
    try:
        yield
    except ModelError as error:
        raise kind(error.cause, error.fix, error.place) from None


def read_inputs(given: Any, form: InputForm) -> Iterator[Any]:
    if is_dataset(given):  # whose images and clips are maps of their bytes and their paths
        rows = as_arrow(given).to_pandas(integer_object_nulls=True)
        given = rows.map(lambda cell: cell.get("bytes", cell) if isinstance(cell, dict) else cell)
    with raising(BadInput):
        yield from runtime.read_inputs(given, form, _READERS)


def made_up(form: InputForm) -> list[Any]:
    """Inputs that are the same everywhere, and none of the user's."""
    if form.modality == "audio":
        waves = runtime.made_up(InputForm("features"))
        return [Audio(np.array(wave, np.float32), 16000) for wave in waves]
    if form.modality == "image_text":
        return list(
            map(ImageText, runtime.made_up(InputForm("image")), runtime.made_up(InputForm("text")))
        )
    return runtime.made_up(form)


def _audio(item: Any, _: InputForm) -> Audio:
    from scipy.io import wavfile

    wanted = "a path, bytes, or a pair (samples, rate)"
    match (item.samples, item.rate) if isinstance(item, Audio) else item:
        case [samples, int() | np.integer() as rate] if rate > 0:
            # Through a file's bytes, which scales integers and mixes channels as for a file.
            try:
                wavfile.write(buffer := io.BytesIO(), rate, np.asarray(samples))
            except (ValueError, IndexError):
                raise runtime.wrong_input(item, wanted) from None
            item = buffer.getvalue()
    try:
        return media.decode("audio", runtime.read_file(item, wanted))
    except UserError as error:
        raise ModelError(error.cause, error.fix) from None


def _image_text(item: Any, _: InputForm) -> ImageText:
    if isinstance(item, runtime.Cells):
        at = next((at for at, cell in enumerate(item) if _is_an_image(cell)), 0)
        item = item[at], runtime.as_lines(item[:at] + item[at + 1 :])
    match (item.image, item.text) if isinstance(item, ImageText) else item:
        case [image, text]:
            return ImageText(runtime.read_image(image), runtime.read_string(text))
    raise runtime.wrong_input(item, "a pair (image, text)")


def _is_an_image(cell: Any) -> bool:
    if isinstance(cell, str):
        return Path(cell).suffix.lower() in media.SUFFIXES
    return not np.isscalar(cell) or isinstance(cell, bytes)


_READERS: runtime.Readers = {**runtime.READERS, "audio": _audio, "image_text": _image_text}

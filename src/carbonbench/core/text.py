"""Users' text: reading it, and showing it."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from carbonbench.core import events
from carbonbench.core.errors import UserError, listed

_shown: set[tuple[Path, str]] = set()  # A folder of texts needs only one note.


def refuse_if_larger(path: Path, limit_mb: int) -> None:
    with _reading(path):
        size = path.stat().st_size
    if size > limit_mb * 1e6:
        raise UserError(
            f"The file holds {size / 1e6:,.0f} MB, over the limit of {limit_mb:,} MB.",
            "Use a smaller file.",
            path,
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"The file cannot be read ({error.strerror}).",
            "Check the path, which is relative to the working directory.",
            path,
        ) from None


def read_text(path: Path, limit_mb: int) -> str:
    """A file's text, whatever its encoding."""
    import chardet

    refuse_if_larger(path, limit_mb)
    with _reading(path):
        raw = path.read_bytes()
    if not raw:
        return ""
    # These two are made of plain ASCII, in which ordinary punctuation can pass for them.
    encoding = chardet.detect(raw, max_bytes=len(raw), exclude_encodings=["hz", "utf-7"])[
        "encoding"
    ]
    try:
        text = raw.decode(encoding or "utf-8")
    except UnicodeError:
        text = None
    if not (encoding or "").lower().startswith(("utf", "ascii")):
        _refuse_if_partly_utf8(raw, path, is_multibyte=len(text or raw) < len(raw))
    if text is None:
        raise UserError("This is not a text file.", "Save it as UTF-8 text.", path)
    if len(text) == len(raw) and not raw.isascii():
        _show_the_guess(text, str(encoding), path)
    return text


def _show_the_guess(text: str, encoding: str, path: Path) -> None:
    """One byte is a letter in many legacy encodings, and only the file's author knows which."""
    if (place := (path.absolute().parent, encoding)) not in _shown:
        _shown.add(place)
        places = islice(re.finditer(r"[^\0-\x7f]", text), 1000)
        words = {at[0]: text[max(at.start() - 8, 0) : at.end() + 8] for at in places}
        events.note(
            f"{printable(path)} is not UTF-8, and was read as {encoding}: "
            f"{listed(map(repr, words.values()), 3)}. If that is misspelt, save it as UTF-8."
        )


def _refuse_if_partly_utf8(raw: bytes, path: Path, is_multibyte: bool) -> None:
    """One bad byte makes chardet name a legacy encoding, as confidently as for a legacy file."""
    lines = {n: line for n, line in enumerate(raw.splitlines(), 1) if not line.isascii()}
    bad = [n for n, line in lines.items() if line.decode(errors="ignore").encode() != line]
    # A short line of a legacy file can be UTF-8 by chance, and most easily in the likes of GBK.
    if bad and len(bad) < (0.6 if is_multibyte else 0.95) * len(lines) and b"\0" not in raw:
        raise UserError(
            f"The file holds UTF-8, but on line {listed(bad)} it has another encoding, or a "
            "character that is cut short.",
            "Retype the special characters there, and save the file as UTF-8.",
            f"{path}:{bad[0]}",
        )


def comparable(text: str) -> str:
    """The form in which two texts count as one: the same but for Unicode form, case and spacing."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(folded.split())


def printable(value: object) -> str:
    """Text whose control characters are spelled out, so that they cannot drive a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda c: repr(c[0])[1:-1], str(value))

"""Gives each image and clip its identity, which is the hash of its decoded content.

Readers name a `Media` as they like, such as by its path, and list it in `Data.sources`.
"""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from carbonbench.core import events, media
from carbonbench.core.cache import Memo
from carbonbench.core.errors import UserError, listed
from carbonbench.core.hashing import file_sha256
from carbonbench.core.inputs import Media
from carbonbench.core.text import refuse_if_larger
from carbonbench.data.examples import Data
from carbonbench.data.sources import Source, signature

_BATCH = 2000


def identified(data: Data, name: str) -> Data:
    """Decodes each file once, and remembers its hash under `name` until the file changes."""
    inputs = [example.input for example in data.examples if isinstance(example.input, Media)]
    if not inputs:
        return data
    sources = {given.content: data.sources[given.content] for given in inputs}
    keys = {named: _key(source) for named, source in sources.items()}
    decoders = file_sha256(Path(media.__file__)), version("pillow"), version("soundfile")
    memo = Memo("media", name, *decoders)
    known = memo.recall() or {}
    if new := {key: sources[named] for named, key in keys.items() if key not in known}:
        try:
            _decode_all(inputs[0].kind, new, known)
        finally:
            memo.keep(known)
    examples = [
        example._replace(input=given._replace(content=known[keys[given.content]]))
        for example, given in zip(data.examples, inputs, strict=True)
    ]
    return replace(data, examples=examples, sources={known[keys[n]]: sources[n] for n in keys})


def _key(source: Source) -> str:
    """Also refuses a file that is missing or too large, before the slow decoding of any."""
    if source.held is None:
        refuse_if_larger(source.path, media.LIMIT_MB)
    origin = signature(source.path) if source.held is None else hashlib.sha256(source.held).digest()
    return hashlib.sha256(ascii((origin, source.member, source.turn)).encode()).hexdigest()[:24]


def _decode_all(kind: str, sources: dict[str, Source], known: dict[str, str]) -> None:
    def content(key: str) -> str | UserError:
        try:
            return media.content_of(media.decode(kind, sources[key].read()))
        except UserError as error:
            return UserError(error.cause, error.fix, str(sources[key]))

    keys = list(sources)
    if len(keys) > _BATCH:
        events.note(f"Checking {len(keys):,} {kind} files. This is done once.")
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            results = dict(zip(batch, pool.map(content, batch), strict=True))
            known.update({key: found for key, found in results.items() if isinstance(found, str)})
            if faults := [found for found in results.values() if isinstance(found, UserError)]:
                raise _with_others(*faults)


def _with_others(first: UserError, *others: UserError) -> UserError:
    more = f" These fail too: {listed(other.place for other in others)}." if others else ""
    return UserError(first.cause, first.fix + more, first.place)

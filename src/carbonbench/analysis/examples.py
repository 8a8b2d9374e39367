"""An example as `show` and the report give it. Its family words its label."""

from typing import Any

from carbonbench.core.episode import Episode, Labelled
from carbonbench.core.inputs import Media
from carbonbench.results.layout import MEDIA

Example = dict[str, Any]  # as in the JSON of `show`
_FEATURES_SHOWN = 8


def example_view(episode: Episode, example: Labelled) -> Example:
    """An image or a clip is given as its path within the results folder."""
    if not isinstance(media := example.input, Media):
        return example._asdict()
    path = f"{MEDIA}/{episode.files[media.content]}"
    return {**example._asdict(), "input": path, **({"text": media.text} if media.text else {})}


def input_text(example: Example) -> str:
    given = example["input"]
    if isinstance(given, str):
        return f"{given}\n{example['text']}" if "text" in example else given
    more = f" and {len(given) - _FEATURES_SHOWN:,} more" if len(given) > _FEATURES_SHOWN else ""
    return ", ".join(f"{value:g}" for value in given[:_FEATURES_SHOWN]) + more

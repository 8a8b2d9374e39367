"""Each shift does what it says, more at a higher severity, and on the same draws."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from example_sets import grid, pools_of, sampler_of, sentences, texts
from PIL import Image
from rapidfuzz.distance import OSA

from carbonbench.core.hashing import digest
from carbonbench.core.inputs import Audio
from carbonbench.core.media import content_of
from carbonbench.episodes import media_shifts, shifts, text_shifts
from carbonbench.episodes.chance import generator
from carbonbench.episodes.shift_settings import IMAGE_SHIFTS, Shift
from carbonbench.episodes.shifts import Shifter

SAMPLER = sampler_of(pools_of(grid()), unlabelled=1)
SENTENCE = "Please, could you transfer 3.5 euros to Zoë's account today?"
PICTURE = Image.fromarray(
    np.kron(np.random.RandomState(0).randint(40, 216, (4, 5, 3)), np.ones((8, 8, 1))).astype("u1")
)


def shifted(sampler=SAMPLER, family="classification", descriptions=None, count=30, **shift):
    shifter = Shifter(Shift(**shift), 0, family, descriptions or {}, None, None)
    return [shifter.episode(sampler, index) for index in range(count)]


def every(episode):
    return episode.support + episode.queries + episode.unlabelled


def test_golden_shifts():
    """If this changes on purpose, raise the version."""
    episode = shifted(typos=0.2, style=0.5, labels="permuted", paraphrase=1)[3]
    noisy = media_shifts.noise(PICTURE, 0.1, generator(0))
    assert (shifts.VERSION, digest([episode.content_hash(), content_of(noisy)])) == (
        1,
        "4b0413484a9273659fe694a9",
    )


@pytest.mark.parametrize("name", ["typos", "style"])
def test_a_text_shift_changes_both_sides_of_the_same_draws(name):
    for clean, changed in zip(shifted(), shifted(**{name: 1}), strict=True):
        assert [(e.id, e.label) for e in every(clean)] == [(e.id, e.label) for e in every(changed)]
        assert not texts(every(clean)) & texts(every(changed))


@pytest.mark.parametrize("change", [text_shifts.typos, text_shifts.style])
def test_a_higher_severity_changes_a_superset_of_the_words_and_keeps_their_number(change):
    text, touched = " ".join([SENTENCE] * 20) + " a - ... I", []
    for share in (0, 0.05, 0.3, 1):
        words = change(text, share, generator(0)).split(" ")
        assert all(words)
        pairs = zip(words, text.split(" "), strict=True)
        touched.append({place for place, (new, old) in enumerate(pairs) if new != old})
    assert not touched[0] and all(less < more for less, more in pairwise(touched))


def test_typos_hit_the_declared_share_of_letters_in_any_script():
    for text in ("transfer money abroad " * 200, "请把钱转到我的账户里面" * 400):
        edits = OSA.distance(text, text_shifts.typos(text, 0.1, generator(0)))
        assert 0.085 < edits / len(text.replace(" ", "")) < 0.115


def test_style_is_a_hasty_message():
    hasty = text_shifts.style(SENTENCE, 1, generator(0))
    assert hasty == "pls cld u trnsfr 3.5 ers 2 zoës accnt 2day"


@pytest.mark.parametrize("name", IMAGE_SHIFTS)
def test_an_image_shift_grows_with_its_severity(name):
    change, distances = getattr(media_shifts, name), []
    for severity in (0.3, 0.6, 1):
        image = change(PICTURE, severity, generator(0))
        assert (image.size, image.mode) == (PICTURE.size, "RGB")
        assert image == change(PICTURE, severity, generator(0))
        distances.append(np.abs(np.asarray(image, float) - np.asarray(PICTURE)).mean())
    assert 0 < distances[0] < distances[1] < distances[2]
    assert change(Image.new("RGB", (1, 1)), 1, generator(0)).size == (1, 1)


@pytest.mark.parametrize("ratio", [0.1, 3])
def test_audio_noise_has_the_declared_level_and_never_clips(ratio):
    tone = 0.9 * np.sin(np.arange(20_000, dtype=np.float32))
    noisy = media_shifts.noise(Audio(tone, 8000), ratio, generator(0)).samples
    signal = tone * (noisy @ tone) / (tone @ tone)
    assert np.std(noisy - signal) / np.std(signal) == pytest.approx(ratio, rel=0.05)
    assert noisy.dtype == np.float32 and np.abs(noisy).max() <= 1


def test_class_names():
    descriptions = {f"c{n}": f"about {n}" for n in range(6)}
    kinds = (True, "permuted", "abstract", "described")
    series = [shifted(descriptions=descriptions, labels=kind) for kind in kinds]
    for true, permuted, abstract, described in zip(*series, strict=True):
        assert every(true) == every(permuted) == every(abstract) == every(described)
        assert sorted(permuted.classes) == sorted(true.classes) == sorted(permuted.true_classes)
        assert all(new != old for new, old in zip(permuted.classes, true.classes, strict=True))
        assert abstract.as_seen()[0].classes == ["A", "B", "C"]
        assert described.classes == [descriptions[name] for name in true.classes]
    assert len({e.classes.index(e.true_classes[0]) for e in series[1]}) == 2


def test_abstract_names_go_on_past_z():
    [episode] = shifted(sampler_of(pools_of(grid(30)), ways="all"), count=1, labels="abstract")
    assert episode.classes[24:28] == ["Y", "Z", "AA", "AB"]


def test_renamed_entity_types_are_renamed_in_the_tags():
    sampler = sampler_of(pools_of(sentences(), family="tagging"), "tagging", unlabelled=1)
    for episode in shifted(sampler, "tagging", labels="permuted"):
        seen = dict(zip(episode.true_classes, episode.classes, strict=True))
        for example in episode.support + episode.queries:
            expected = [seen.get(word[0], "") for word in example.input.split(" ")]
            assert [tag[2:] for tag in example.label] == expected


def test_a_paraphrase_is_used_in_a_share_of_episodes_and_tells_no_severity():
    some, most = (
        [e.as_seen()[0].phrasing for e in shifted(count=300, paraphrase=s)] for s in (0.2, 0.8)
    )
    assert 40 < sum(map(bool, some)) < 80 and 220 < sum(map(bool, most)) < 260
    assert all(low in (0, high) for low, high in zip(some, most, strict=True))


@pytest.mark.parametrize(
    ("name", "split"), [("time", {"later": 0.5}), ("topic", {"topics": "new"})]
)
def test_a_time_or_topic_shift_swaps_in_a_share_of_reserved_examples(name, split):
    topic, group = (lambda n: "new" if n >= 20 else "old"), (lambda n: f"{n % 20}")
    pools = pools_of(grid(each=40, time=float, topic=topic, group=group), **split)
    sampler = sampler_of(pools, unlabelled=1)
    series = [shifted(sampler, **{name: share}) for share in (0, 0.5, 1)]

    def number(example):
        return int(example.input.rpartition("n")[2])

    late = [Counter(number(e) >= 20 for episode in s for e in every(episode)) for s in series]
    assert late[0] == {False: 450} and late[2] == {True: 450} and 190 < late[1][True] < 260
    for clean, half, full in zip(*series, strict=True):
        for old, mixed, new in zip(every(clean), every(half), every(full), strict=True):
            assert mixed in (old, new) and old.label == new.label
            assert old.input.split()[1] == new.input.split()[1]
        seen = half.support + half.unlabelled
        assert not {number(e) % 20 for e in seen} & {number(e) % 20 for e in half.queries}

"""Any `dataset` of a study, as examples."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.files import user_path
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.core.text import comparable
from carbonbench.data.descriptions import described
from carbonbench.data.examples import Data
from carbonbench.data.media_index import identified
from carbonbench.data.own.changes import data_signatures, path_signatures
from carbonbench.data.own.hub import HubAddress, is_on_hub
from carbonbench.data.own.offered import with_unlabelled
from carbonbench.data.own.reading import read_own
from carbonbench.data.parts import PARTS
from carbonbench.data.public.catalogue import catalogue
from carbonbench.data.public.reading import files_of, read_public, with_files
from carbonbench.data.settings import AUTO, Dataset
from carbonbench.data.split_lists import lists_at, with_parts
from carbonbench.families.registry import FAMILIES

_FIELDS = {"domains": "domain", "languages": "language", "parts": "part", "classes": "label"}


def load(dataset: Dataset, family: str | None = None, by_domain: bool = False) -> Data:
    """With no `family`, the data's own. `by_domain` asks for domains even if none are named."""
    entry = catalogue().get(dataset.path)
    if entry:
        dataset.refuse(("test",), f"{dataset.path} is a public set", "Write `split: official`.")
    if entry and entry.lists_for:
        dataset = dataset.model_copy(update={"path": entry.lists_for, "lists": dataset.path})
    # Domains can choose the rows, and then be forgotten.
    choosing = dataset.domains and not dataset.domain
    source = dataset.model_copy(update={"domain": AUTO}) if choosing else dataset
    family = family and (FAMILIES[family].derived_from or family)
    read = read_public if entry else read_own
    data = read(source, family, by_domain or bool(dataset.domains))
    if dataset.lists:
        data = with_parts(data, _lists(dataset.lists, dataset))
    data = _selected(data, dataset)
    if dataset.descriptions:
        data = described(data, _beside(dataset.descriptions, dataset))
    if FAMILIES[data.family].has_range:
        data = _with_range(data, dataset)
    else:
        dataset.refuse(
            ("range",), f"the data serves {data.family}", "Or write `family: regression`."
        )
    name = dataset.path if entry else str(user_path(dataset.path).absolute())
    data = identified(with_files(name, data) if entry else data, name)
    return with_unlabelled(data, dataset) if dataset.unlabelled else data


def fingerprint(dataset: Dataset) -> str:
    """Changes whenever the data may have, and is much quicker than `load`."""
    entry = catalogue().get(dataset.path)
    signatures = [entry.model_dump(), entry.pins()] if entry else data_signatures(dataset)
    others = [_beside(path, dataset) for path in (dataset.descriptions, dataset.lists) if path]
    others += [user_path(dataset.unlabelled)] if dataset.unlabelled else []
    return digest([signatures, *map(path_signatures, others)])


def is_local(dataset: Dataset) -> bool:
    """Whether its path is one on this machine, and not the name of a public set."""
    return dataset.path not in catalogue() and not is_on_hub(dataset.path)


def pinned(dataset: Dataset, store: Store | None = None) -> Dataset:
    """With a commit in each of the hub's addresses. A `store` keeps to the first that it met."""
    paths = dataset.model_dump(include={"path", "test", "unlabelled"}, exclude_none=True)
    on_hub = {key: HubAddress.parse(path) for key, path in paths.items() if is_on_hub(path)}
    return dataset.model_copy(update={key: str(own.pinned(store)) for key, own in on_hub.items()})


def credit(dataset: Dataset) -> dict[str, str]:
    if is_on_hub(dataset.path):
        address = HubAddress.parse(dataset.path)
        return {"name": address.repository + address.within, "revision": address.revision}
    names = [dataset.path, dataset.lists]
    if (entry := catalogue().get(dataset.path)) and entry.lists_for:
        names.insert(0, entry.lists_for)
    entries = [catalogue()[name] for name in names if name in catalogue()]
    facts = {
        fact: "; ".join(dict.fromkeys(getattr(entry, fact) for entry in entries))
        for fact in ("licence", "credit", "citation")
        if entries
    }
    return {"name": Path(dataset.path).name, **facts}


def _beside(written: str, dataset: Dataset) -> Path:
    """From the working directory or, if it is only there, from the data's folder."""
    path, folder = user_path(written), user_path(dataset.path)
    inside = (folder if folder.is_dir() else folder.parent) / path
    return inside if inside.exists() and not path.exists() else path


def _lists(written: str, dataset: Dataset) -> dict[str, Path]:
    if (entry := catalogue().get(written)) and entry.lists_for:
        files = files_of(written)
        fetched = files.fetch(files.matching("*.txt"))
        return {f"{written}/{Path(name).name}": path for name, path in fetched.items()}
    return {str(path): path for path in lists_at(_beside(written, dataset))}


def _selected(data: Data, dataset: Dataset) -> Data:
    """With only the domains, languages, parts and classes that the study asks for."""
    examples, origins, family = data.examples, data.origins, FAMILIES[data.family]
    for key, field in _FIELDS.items():
        if not (wanted := getattr(dataset, key)):
            continue
        in_targets = key == "classes" and family.several_classes
        names = data.classes() if in_targets else {getattr(e, field) for e in examples}
        present = {comparable(name): name for name in names if name}
        if not present:
            fix = f"Remove `{key}`, or name the column in `{field}`."
            raise UserError(f"The data has no {key} to choose from.", fix, dataset.path)
        kept = {}
        for name in wanted:
            spelled = PARTS.get(name.casefold(), name) if key == "parts" else comparable(name)
            if spelled not in present:
                cause = f"'{name}' is not among the data's {key}."
                raise UserError(cause, suggest(name, present.values()), dataset.path)
            kept[present[spelled]] = present[spelled]
        if in_targets:
            examples = [e._replace(target=family.with_classes(e.target, kept)) for e in examples]
        else:
            stays = [getattr(example, field) in kept for example in examples]
            examples, origins = list(compress(examples, stays)), list(compress(origins, stays))
    if dataset.domain is None:
        examples = [example._replace(domain="") for example in examples]
    return replace(data, examples=examples, origins=origins)


def _with_range(data: Data, dataset: Dataset) -> Data:
    values = [example.target for example in data.examples if isinstance(example.target, float)]
    low, high = min(values), max(values)
    if low == high:
        raise UserError(f"Every target is {low:g}.", "Name another `label`.", dataset.path)
    if declared := dataset.range or data.range:
        if low < declared[0] or high > declared[1]:
            cause = f"The targets run from {low:g} to {high:g}, outside the range."
            raise UserError(cause, "Widen `range`, or mend the data.", dataset.path)
        return replace(data, range=declared)
    warning = (
        f"{dataset.path}: errors are scaled by the targets' own range, {low:g} to {high:g}. State "
        "the lowest and highest there can be in the study, as the dataset's `range`."
    )
    return replace(data, range=(low, high), warnings=[*data.warnings, warning])

"""The keys of release 0.1.0, whose frozen plans do not hold them."""

from typing import Any

from carbonbench.core.hashing import digest
from carbonbench.episodes.shift_settings import Shift
from carbonbench.study.data_specs import Draws, Pool
from carbonbench.study.specs import Calibration, Cell, Spec, Training


def first_release_key(spec: Spec) -> str:
    """The numbers are its versions, so never raise them."""

    def changed(*names: str) -> dict[str, Any]:
        return spec.model_dump(include=set(names) or None, exclude_defaults=True)

    match spec:
        case Pool():
            return digest(["pool", spec.content, changed("split", "regime", "family"), 1])
        case Draws():
            parts = (
                spec.shift != Shift(),
                spec.sampling.most_shots,
                spec.continual,
                spec.federated,
            )
            versions = [version for version, used in zip((1, 2, 1, 2), parts, strict=True) if used]
            return digest(["draws", changed(), [1, *versions]])
        case Training():
            data = changed("dev", "family", "seed", "sampling", "episodes", "range")
            return digest(["training", data, spec.setup.keyed, [1, 1, 1]])
        case Cell():
            return digest({**spec.keyed, "harness version": 1})
        case Calibration():
            machine = spec.hardware.model_dump(exclude_defaults=True)
            return digest(["calibration", machine, spec.seconds, 1])

"""scikit-learn's digits."""

from pathlib import Path

from carbonbench.core import media
from carbonbench.core.inputs import Media
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles
from carbonbench.data.sources import Source


def rows(_: PinnedFiles) -> Rows:
    from PIL import Image
    from sklearn.datasets import load_digits

    bunch = load_digits()
    for index, (levels, digit) in enumerate(zip(bunch.images, bunch.target, strict=True)):
        picture = Image.fromarray((levels * 255 / 16).round().astype("uint8"))
        yield {
            "pixels": tuple(levels.ravel().tolist()),
            "image": Media("image", str(index)),
            "source": Source(Path("digits"), str(index), media.encode(picture)),
            "digit": str(digit),
        }


ENTRY = CatalogueEntry(
    holds="1,797 handwritten digits of 8 x 8 pixels, which come with scikit-learn",
    licence="CC BY 4.0",
    credit="Ethem Alpaydin and Cenk Kaynak (Boğaziçi University), through the UCI Machine "
    "Learning Repository",
    citation="Alpaydin and Kaynak (1998). Optical Recognition of Handwritten Digits. UCI "
    "Machine Learning Repository.",
    subset="the test file",
    inputs={"pixels": "features", "image": "image"},
    labels={"digit": "classification"},
    rows=rows,
)

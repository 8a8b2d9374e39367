"""The Grocery Store data set."""

from carbonbench.core.inputs import Media
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles, records


def rows(files: PinnedFiles) -> Rows:
    classes = records(files.text("dataset/classes.csv"))
    coarse = {row["Class Name (str)"]: row["Coarse Class Name (str)"] for row in classes}
    descriptions = files.texts("*_Description.txt").items()
    described = {file.split("/")[-2]: " ".join(text.split()) for file, text in descriptions}
    for file in files.matching("*.jpg"):
        _, folder, aisle, *_, product, _ = file.split("/")
        is_photo = folder in ("train", "test")
        yield {
            "image": Media("image", file),
            "product": product if is_photo else None,
            "coarse": coarse[product] if is_photo else None,
            "catalogue_to_photo": product if folder != "train" else None,
            "descriptions": {
                "product": described[product],
                "catalogue_to_photo": described[product],
            },
            "aisle": aisle,
            "part": "test" if folder == "test" else "train",
        }


ENTRY = CatalogueEntry(
    holds="1,620 shop photos of 81 products, each with a description",
    licence="MIT",
    credit="Marcus Klasson, Cheng Zhang and Hedvig Kjellström",
    citation="Klasson, Zhang and Kjellström (2019). A Hierarchical Grocery Store Image Dataset "
    "with Visual and Semantic Labels. WACV.",
    subset="per class, up to 10 evenly spaced photos from each of train and test; all iconic "
    "images and descriptions",
    inputs={"image": "image"},
    labels={
        "product": "classification",
        "coarse": "classification",
        "catalogue_to_photo": "classification",
    },
    domains=("aisle", "coarse"),
    topic="aisle",
    url="https://raw.githubusercontent.com/marcusklasson/GroceryStoreDataset/"
    "fc80ba90f803d79d0383df52c5a4ac5de99ff6fc/",
    size=37_179_722,
    files="grocery_store.sha256.gz",
    rows=rows,
)

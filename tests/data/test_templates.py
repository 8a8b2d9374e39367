"""Each template's tasks pass the checks before a run, on stand-ins laid out like the real sets."""

import json
from itertools import count, product

from project import CHECKOUT
from user_files import picture, write

from carbonbench.core import media
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.store import Store
from carbonbench.study.data_checks import plan_tasks
from carbonbench.study.reading import read_study

SEEDS = count()


def images(folder, stems):
    return [write(f"{folder}/{s}.jpg", media.encode(picture(next(SEEDS)))) for s in stems]


def rows_by_task(template):
    file = ConfigFile.read(CHECKOUT / "config" / "studies" / template)
    _, tasks = plan_tasks(read_study(file), file, Store())
    assert {task.modality for task in tasks.values()} == {"image"}
    return {name.partition(":")[0]: task.dataset.rows for name, task in tasks.items()}


def test_file_lists_with_another_machines_paths():
    others = ("cub", "cars", "places", "plantae")
    for name in ("miniImagenet", *others):
        for part, labels in {"base": [0], "val": [1], "novel": range(2, 7)}.items():
            rows = [
                (f"/home/ann/{file}", label)
                for label in labels
                for file in images(f"filelists/{name}/source/{label}", range(21))
            ]
            lists = dict(zip(("image_names", "image_labels"), zip(*rows, strict=True), strict=True))
            write(
                f"filelists/{name}/{part}.json", json.dumps({"label_names": [*"abcdefg"], **lists})
            )
    assert rows_by_task("cross_domain_images.yaml") == {"mini_imagenet": 147} | dict.fromkeys(
        others, 105
    )


def test_domainnet():
    for domain, label in product(("real", "sketch", "clipart"), "abcde"):
        images(f"domainnet/{domain}/{label}", range(20))
    assert rows_by_task("domainnet.yaml") == {"domainnet": 300}


def test_bscd_fsl():
    findings = [
        "Atelectasis",
        "Cardiomegaly",
        "Effusion",
        "Infiltration",
        "Mass",
        "Nodule",
        "Pneumothorax",
    ]
    isic, chest = ["image,MEL,NV,BCC,AKIEC,BKL"], ["Image Index,Finding Labels,Follow-up #"]
    for label, finding in enumerate([*findings, "Mass|Nodule"]):
        stems = [f"{label}_{number}" for number in range(65)]
        images("ChestX/images", stems)
        chest += [f"{stem}.jpg,{finding},0" for stem in stems]
        if label < 5:
            images(f"CropDiseases/dataset/train/{label}", stems)
            images(f"EuroSAT/2750/{label}", stems)
            images("ISIC/ISIC2018_Task3_Training_Input", stems)
            isic += [",".join([s, *(f"{float(c == label)}" for c in range(5))]) for s in stems]
    truth = "ISIC2018_Task3_Training_GroundTruth"
    write(f"ISIC/{truth}/{truth}.csv", "\n".join(isic))
    write("ChestX/Data_Entry_2017.csv", "\n".join(chest))
    expected = {"crop_disease": 325, "eurosat": 325, "isic": 325, "chestx": 455}
    assert rows_by_task("bscd_fsl.yaml") == expected

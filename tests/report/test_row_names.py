"""A user's own names for their rows."""

import pandas as pd
import pytest

from carbonbench.data.loading import load
from carbonbench.data.own.row_names import row_names
from carbonbench.data.settings import Dataset

ROWS = {"text": ["my card is lost", "refund me", "card broke", "money back"], "label": [*"abab"]}


def names_of(path):
    data = load(dataset := Dataset(path=str(path), group="none"))
    heading, names = row_names(data, dataset)
    return heading, dict(zip((e.input for e in data.examples), names, strict=True))


@pytest.mark.parametrize(
    ("columns", "heading", "names"),
    [
        (
            {"user_id": [5, 6, 7, 8], "ID": ["007", "=1", "", "x"]},
            "ID",
            ["007", "=1", "line 4", "x"],
        ),
        ({"customer_id": [1, 1, 2, 2], "ticketId": [9, 8, 7, 6]}, "ticketId", [*"9876"]),
        ({"customer_id": [1, 1, 2, 2], "paid": [1, 2, 3, 4]}, "Place", None),
    ],
)
def test_an_id_names_one_row_and_a_line_stands_in(tmp_path, columns, heading, names):
    pd.DataFrame(columns | ROWS).to_csv(path := tmp_path / "rows.csv", index=False)
    names = names or [f"line {line}" for line in range(2, 6)]
    assert names_of(path) == (heading, dict(zip(ROWS["text"], names, strict=True)))


def test_files_are_named_from_the_datas_folder(tmp_path):
    for at, (text, label) in enumerate(zip(*ROWS.values(), strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{at}.txt").write_text(text)
    assert names_of(tmp_path)[1]["refund me"] == "b/1.txt"

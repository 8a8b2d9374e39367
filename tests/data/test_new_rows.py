"""Tables that are read a block at a time, and their copies."""

import csv
import json
import tracemalloc
from datetime import date
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from user_files import write, write_media

from carbonbench.core import text
from carbonbench.core.errors import UserError
from carbonbench.data.own import json_tables, new_rows
from carbonbench.data.own.formats import read_table
from carbonbench.data.own.new_rows import NewRows
from carbonbench.data.own.writing import TableCopy
from carbonbench.data.settings import Dataset

HEADER = ["id", "text", "note"]
ROWS = [
    ["007", " padded ", "NA"],
    ["12345678901234567890", 'two\nlines, "quoted"', "1e5"],
    ["", "", ""],
    ["1.10", "où est ma carte ?", "TRUE"],
    ["-5", "a\x01b _x0041_", "#N/A"],
]
FRAME = pd.DataFrame(ROWS, columns=HEADER)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(new_rows, "_BLOCK", 2)
    monkeypatch.setattr(json_tables, "_PIECE", 16)


def opened(path, modality="text", width=None, columns="text", **keys):
    return NewRows(Dataset(path=str(path), input=columns, **keys), modality, width)


def inputs(*given, **keys):
    """With each fault's place in its stead."""
    found = (each for _, block in opened(*given, **keys) for each in block)
    return [f"!{each.place}" if isinstance(each, UserError) else each for each in found]


def copied(source, out, name="n"):
    rows = opened(source)
    blocks = ((table, [[0.5]] * len(table.rows)) for table, _ in rows)
    return TableCopy(Path(out), rows.files).write(rows.header, {name: float}, blocks)


def cells(path):
    return [list(row) for table, _ in opened(path) for row in table.rows]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "jsonl", "json"])
def test_every_format_gives_back_the_cells_that_went_in(suffix):
    FRAME.to_csv("in.csv", index=False)
    copied("in.csv", f"between.{suffix}")
    copied(f"between.{suffix}", "out.csv", "m")
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [[*HEADER, "n", "m"], *([*r, "0.5", "0.5"] for r in ROWS)]
    texts = ["padded", ROWS[1][1], None, ROWS[3][1], ROWS[4][1]]
    assert inputs(f"between.{suffix}") == texts


def test_json_is_written_as_strict_readers_take_it():
    columns = {"text": ["a"], "x": [float("-inf")], "inner": [{"y": [float("nan"), 1]}]}
    pq.write_table(pa.table(columns), "in.parquet")
    copied("in.parquet", "out.jsonl")
    written = json.loads(Path("out.jsonl").read_text(), parse_constant=pytest.fail)
    assert written == {"text": "a", "x": "-inf", "inner": {"y": [None, 1]}, "n": 0.5}


def test_a_lone_line_of_json_is_a_row_unless_it_is_a_whole_table():
    assert inputs(write("a.jsonl", '{"text": "mine", "replies": [{"text": "theirs"}]}')) == ["mine"]
    assert inputs(write("b.jsonl", '{"text": {"0": "one", "1": "two"}}')) == ["one", "two"]


def test_a_blank_number_is_one_problem():
    write("a.csv", "a,b\n1,2\n,3\n")
    table = read_table(Path("a.csv"), ["a", "b"], report=pytest.fail)
    with pytest.raises(UserError, match="'a' is blank on line 3"):
        table.numbers([0, 1], "feature")


def test_no_cell_becomes_a_formula():
    texts = ["=1+1", "@SUM(A1)", "-2+3", "+44 20 7946", "-", "'=kept"]
    write("in.csv", "\n".join(["text,=head", *(f"{each},x" for each in texts)]))
    [note] = copied("in.csv", "out.csv")
    assert "4 cells" in note
    assert [row[0] for row in cells("out.csv")] == [*(f"'{t}" for t in texts[:3]), *texts[3:]]
    assert copied("in.csv", "out.xlsx") == []
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [(c.value, c.data_type) for c in sheet["A"][1:]] == [(t, "s") for t in texts]
    assert sheet["B1"].data_type == "s"


def test_typed_cells_keep_their_types():
    big, day = 2**62 + 1, date(2024, 1, 2)
    table = pa.table(
        {"text": ["a"], "id": [big], "day": [day], "x": pa.array([0.1], pa.float32()), "l": [[1]]}
    )
    pq.write_table(table, "in.parquet")
    for suffix in ("parquet", "xlsx", "jsonl"):
        copied("in.parquet", f"out.{suffix}")
    assert pq.read_table("out.parquet").drop_columns("n").equals(table)
    assert cells("out.xlsx") == [["a", str(big), day, 0.1, "[1]", 0.5]]
    assert cells("out.jsonl") == [["a", big, "2024-01-02", 0.1, [1], 0.5]]


def test_a_users_column_is_never_overwritten():
    write("in.csv", "text,Score,score_2,x,x\na,1,2,3,4\n")
    [note] = copied("in.csv", "out.jsonl", "score")
    expected = {"text": "a", "Score": "1", "score_2": "2", "x": "3", "x_2": "4", "score_3": 0.5}
    assert json.loads(Path("out.jsonl").read_text()) == expected and "'score_3'" in note


def test_a_copy_is_whole_or_absent_and_spares_its_source():
    write("in.csv", f"text\na\nb\n{'c' * 40_000}\n")
    write("out.xlsx", "earlier")
    Path("link.csv").symlink_to("in.csv")
    for out, message in {"link.csv": "also read", "out.xlsx": "40,000", "o.txt": "ending"}.items():
        with pytest.raises(UserError, match=message):
            copied("in.csv", out)
    assert Path("out.xlsx").read_text() == "earlier"
    assert not list(Path().glob(".partial*"))
    with pytest.raises(UserError, match="A sheet cannot hold"):
        TableCopy(Path("out.xlsx")).check_length(2**20)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "text\nHi, text, you\n\ntext\nbye,\n", ["Hi, text, you", None, "text", "bye,"]),
        ("a.tsv", 'text\n"two\nlines"\n', ["two\nlines"]),
        ("a.csv", "Tickets,\n\nid,Text\n1,a\n\nid,Text\n2\n3,b\n", ["a", None, "b"]),
        ("a.csv", "id,text\n1,a\n2,b, c\n3,d\n", ["a", "!a.csv:3", "d"]),
        ("a.csv", 'id,text\n1,"a\n2,b\n3,"c"\n', ["!a.csv:2", "b", "c"]),
        ("a.csv", f"id,text\n1,{'a' * 100_001}\n2,b\n", ["!a.csv:2", "b"]),
        ("a.csv", "id,text\n", []),
        ("a.csv", "id,text\n1,a fixed-width export\0\n2,b\n3,c\n", ["!a.csv:2", "b", "c"]),
        ("a.jsonl", '{"text": \n{"text": "b"}', ["!a.jsonl:1", "b"]),
        (
            "a.jsonl",
            '{"id": 1}\n{"text": \n{"text": [1]}\n{"text": 3}',
            [None, "!a.jsonl:2", "!a.jsonl:3", "3"],
        ),
        (
            "a.json",
            '[{"text": "a"}, {"text": "b"}, 3, {"text": "c"}]',
            ["a", "b", "!a.json, row 3", "c"],
        ),
        ("a.txt", "__label__x a\n__label__y b\n\n__label__x c\n", ["a", "b", "c"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_row_does_not_stop_the_rest(name, content, expected):
    assert inputs(write(name, content)) == expected


def test_a_bad_rows_text_is_kept():
    assert cells(write("a.csv", 'id,text\n2,b, c\n3,"d\n')) == [["2", "b, c"], ["3", '"d']]


def test_inputs_by_the_models_columns_or_the_usual_ones():
    write("a.csv", "body,id,subject\nb,1,s\n,2,t\n")
    assert inputs("a.csv", columns=["subject", "body"]) == ["s\nb", "t"]
    assert inputs(write("b.csv", "Message\nwell, then\n"), columns=()) == ["well, then"]
    with pytest.raises(UserError, match=r"no column 'text'.*body, id, subject"):
        opened("a.csv")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("b,a\n2,1\nNA,1\n,\n4,3\n", [(1, 2), "!a.csv:3", None, (3, 4)]),
        ("a;b\n1.250;2\n3;4\n5;\n0,5;6\n", [(1250, 2), (3, 4), "!a.csv:4", (0.5, 6)]),
        ("a;b\n1.250;2\n3;4\n", ["!a.csv:2", (3, 4)]),
        ('a,b\n"1,200",25%\ninf,1\n1.5,1\n', [(1200, 0.25), "!a.csv:3", (1.5, 1)]),
    ],
)
def test_the_whole_file_shows_how_numbers_are_written(content, expected):
    assert inputs(write("a.csv", content), "features", 2, ["a", "b"]) == expected


def test_vectors():
    write("a.csv", 'v,id\n"[1, 2]",1\n[3],2\n')
    assert inputs("a.csv", "features", 2, "v") == [(1, 2), "!a.csv:3"]


def test_images_from_the_tables_folder_or_a_folder_of_their_own():
    write_media("d/x/1.png")
    write("d/a.csv", "text,image\nhi,x/1.png\nho,gone.png\n")
    file = Path("d/x/1.png")
    assert inputs("d/a.csv", "image_text", None, ["text", "image"]) == [(file, "hi"), "!d/a.csv:3"]
    assert inputs("d", "image", None, "image") == [file]


def test_a_table_in_shards():
    for number in (0, 1):
        write(f"d/part-0000{number}.csv", f"id,text\n1,t{number}")
    assert inputs("d") == ["t0", "t1"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_an_accent_beyond_the_sample(encoding, monkeypatch):
    monkeypatch.setattr(text, "_SAMPLE_BYTES", 64)
    last = "déjà payé, où est ma carte à présent"
    write("a.csv", ("text\n" + "je ne trouve pas ma carte\n" * 99 + last).encode(encoding))
    assert inputs("a.csv")[-1] == read_table(Path("a.csv"), ["text"]).rows[-1][0] == last


@pytest.mark.parametrize("suffix", ["tsv", "jsonl", "json"])
def test_rows_are_not_held(suffix, monkeypatch):
    monkeypatch.setattr(text, "_SAMPLE_BYTES", 1000)
    write("in.csv", "id,text\n" + f'1,"{"word " * 200}"\n' * 1500)
    copied("in.csv", f"large.{suffix}")
    tracemalloc.start()
    try:
        copied(f"large.{suffix}", "out.csv")
        assert tracemalloc.get_traced_memory()[1] < Path("in.csv").stat().st_size
    finally:
        tracemalloc.stop()


def test_a_text_that_an_unquoted_comma_has_cut_is_not_predicted_from_its_start(monkeypatch):
    monkeypatch.setattr(new_rows, "_BLOCK", 500)
    cut = write("cut.csv", "text,label,\nHi, my card is lost,cards\nfee,billing,\nnew,cards,\n")
    assert inputs(cut) == [f"!{cut}:2", "fee", "new"]
    for whole in ("text,note\na,seen\nb,\nc,\n", "text, note\na, seen\nb, \nc, \n"):
        assert inputs(write("whole.csv", whole)) == ["a", "b", "c"]

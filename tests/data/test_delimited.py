import pytest

from carbonbench.core import delimited
from carbonbench.core.errors import UserError
from carbonbench.data.examples import Example
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset

CLEAN = 'text,label\n"Où est ma carte, s\'il vous plaît ?",NA\n"two\nlines",None\ndéjà payé,007\n'
EXPECTED = [
    Example("Où est ma carte, s'il vous plaît ?", "NA"),
    Example("two\nlines", "None"),
    Example("déjà payé", "007"),
]


def read(tmp_path, content, **columns):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load(Dataset(path=str(path), **columns)).examples


def delimited_by(character):
    return CLEAN.replace(",", character).replace(f"carte{character}", "carte,")


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "semicolons": delimited_by(";"),
    "tabs": delimited_by("\t"),
    "excel's hint": "sep=;\n" + delimited_by(";"),
    "title": "Tickets, by label,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("NA\n", "NA\n,\n\n") + ",\n",
    "header case": CLEAN.replace("text,label", " Text , LABEL"),
    "header twice": CLEAN.replace("NA\n", "NA\ntext,label\n"),
    "header again, in capitals": CLEAN.replace("NA\n", "NA\nText,Label\n"),
    "two files joined": "\ufeff" + CLEAN.replace("NA\n", "NA\n\ufefftext,label\n"),
    "an invisible character in a label": CLEAN.replace("None", "None\u200b"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "no last newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_gives_the_same_examples_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    "texts",
    [['"opens', "between", 'a 15"'], ['"Great" film', '"all"'], ["see ~{ab~}", "+AGEAYgBj-"]],
)
def test_punctuation_in_a_plain_tsv_stays_text(tmp_path, texts):
    table = "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts)
    assert read(tmp_path, table) == [Example(text, "x") for text in texts]


def test_named_columns(tmp_path):
    table = "Ticket Body,Queue,label,Shop,Customer\nhello,a,x,north,7\nbye,b,y,south,\n"
    columns = {"input": "ticket_body", "label": "Queue", "domain": "shop", "group": "customer"}
    assert read(tmp_path, table, **columns) == [
        Example("hello", "a", "north", "7"),
        Example("bye", "b", "south", ""),
    ]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("", {}, r"table.csv: The file is empty"),
        ("Subject,Type\nbar,question\n", {}, r"the header has: Subject, Type"),
        ("text,label\n", {}, r"a header and no rows"),
        ("text,queue\na,b\n", {}, r"No column looks like the label.*text, queue.*label: COLUMN"),
        ("text,queue\na,b\n", {"label": "qeue"}, r"no column 'qeue'.*Did you mean 'queue'"),
        ("text,label,intent\na,b,c\n", {}, r"Several columns could be the label: label, intent"),
        ("text,label\na,x\n\nb, \n", {}, r"table.csv:4: The label column 'label' is blank"),
        ("text,label\na,x\n,y\n", {}, r"table.csv:3: The input column 'text' is blank"),
        ("text,label\na,Bill\nb,bill\n", {}, r"csv:3: .*'bill' differs .* 'Bill' on line 2"),
        ("text,label\na,x\nb, c,y\n", {}, r"csv:3: The row has 3 cells.*double quotes"),
        ('text,label\na,x\n"b,y\nc,z\n', {}, r"csv:3: The row cannot be read.*Close each quote"),
        (f"text,label\n{'a' * 100_001},x\n", {}, r"csv:2: .*100,000 characters"),
        (b"PK\x03\x04\x14\x00\x00\x00\x08\x00\xff\xfe\x80" * 9, {}, r"not a text"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_names_its_place_cause_and_fix(tmp_path, content, columns, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, **columns)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(delimited.LIMIT_MB * 10**6 + 1)
    with pytest.raises(UserError, match="over the limit of 1,000 MB"):
        load(Dataset(path=str(tmp_path / "huge.csv")))

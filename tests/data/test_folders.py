import json
import shutil
from pathlib import Path

import pytest
from user_files import fields, picture, read, write, write_media

from carbonbench.core import media
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Media
from carbonbench.data.examples import Example
from carbonbench.data.loading import fingerprint
from carbonbench.data.settings import Dataset

CAT, DOG = (Media("image", media.content_of(picture(seed))) for seed in (0, 1))
PETS = [Example(CAT, "cat"), Example(DOG, "dog")]


def test_names_formats_and_litter_make_no_difference():
    write_media("d/images/cat/z.PNG", "d/images/dog/a b.Bmp")
    for litter in (
        ".DS_Store",
        "cat/Thumbs.db",
        "cat/._z.PNG",
        "__MACOSX/dog/a.png",
        ".git/x/a.png",
    ):
        write(f"d/images/{litter}", "litter")
    write("d/README.txt", "Pets")
    Path("d/images/cat/loop").symlink_to("..")
    data = read("d")
    assert (data.modality, data.examples, data.warnings) == ("image", PETS, [])
    assert data.read(DOG) == Path("d/images/dog/a b.Bmp").read_bytes()


def test_files_that_are_left_out_are_named():
    write_media("d/cat/a.png", "d/dog/a.png", "d/stray.png")
    write("d/dog/b.psd", "")
    write("d/eel/a.svg", "")
    assert read("d").warnings[0].endswith("left out: dog/b.psd, eel/a.svg, stray.png.")


@pytest.mark.parametrize(
    ("files", "keys", "expected"),
    [
        (["ann/no/1.wav", "bo/no/1.WAV"], {}, [("no", "ann", ""), ("no", "bo", "")]),
        (["ann/no/1.wav", "bo/no/1.wav"], {"domain": "none"}, [("no", "", "")] * 2),
        (["a/no/1.wav", "b/no/1.wav"], {"domains": "b", "label": "path"}, [("b/no", "b", "")]),
        (["Train/x/1.png", "val/y/1.png"], {}, [("x", "", "train"), ("y", "", "validation")]),
        (["a/test/x/1.png", "b/dev/x/1.png"], {}, [("x", "a", "test"), ("x", "b", "validation")]),
        (["s_train/x/1.png", "s_test/x/1.png"], {}, [("x", "", "test"), ("x", "", "train")]),
        (["train_a/1.png", "test_b/1.png"], {}, [("test_b", "", ""), ("train_a", "", "")]),
        (["car/1.png", "train/1.png"], {}, [("car", "", ""), ("train", "", "")]),
        (["f/pear/1.png", "v/root/yam/1.png"], {}, [("pear", "f", ""), ("yam", "v", "")]),
        (["x/1.png", "y/1.png", "y/1.wav"], {"input": "image"}, [("x", "", ""), ("y", "", "")]),
    ],
)
def test_levels_of_folders(files, keys, expected):
    write_media(*(f"d/{file}" for file in files))
    assert fields(read("d", **keys), "label", "domain", "part") == expected


def test_class_folders_of_texts():
    write("d/good/1.txt", "Très bien\r\n".encode("utf-16"))
    write("d/bad/1.TXT", "Awful")
    assert read("d").examples == [Example("Awful", "bad"), Example("Très bien", "good")]


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        ("file,label\nphotos/c/1.png,cat\nphotos/d/1.png,dog", {}),
        ("Photo,label\nC:\\Users\\ann\\photos\\c\\1.PNG,cat\n.\\photos\\d\\1.png,dog", {}),
        ("file,label\nc/1.png,cat\nd/1.png,dog", {}),
        ("image,cat,dog\nc/1,1,0\nd/1,0,1", {"root": "d/photos"}),
    ],
)
def test_a_table_that_lists_files(table, keys):
    write_media("d/photos/c/1.png", "d/photos/d/1.png")
    assert read(write("d/list.csv", table), **keys).examples == PETS


def test_images_with_text():
    write_media("1.png")
    data = read(write("a.csv", "image,caption,label\n1.png,a cat,true"))
    assert (data.modality, data.examples[0].input) == ("image_text", CAT._replace(text="a cat"))


def test_meta_albums_layout():
    write_media("d/images/1.png", "d/images/2.PNG")
    write("d/labels.csv", "NAME,KIND,FAMILY\n1.png,cat,felid\n2.PNG,dog,canid\n")
    names = {"image": "NAME", "category": "KIND", "super_category": "FAMILY"}
    info = {f"{role}_column_name": name for role, name in names.items()}
    write("d/info.json", json.dumps({**info, "has_super_categories": True}))
    assert read("d").examples == PETS
    assert fields(read("d", by_domain=True), "domain") == [("canid",), ("felid",)]
    write("d/info.json", json.dumps({**info, "has_super_categories": False}))
    assert read("d", by_domain=True).examples == PETS


@pytest.mark.parametrize(
    "lists",
    [
        {"train.txt": "CAT\n\n", "test.txt": "dog\r\n"},
        {"x_train.txt": "cat/1.png, 0, 3", "x_test.txt": "/home/ann/pets/dog/1.png 1"},
        {"base.csv": "filename,label\ncat/1.png,cat", "novel.csv": "class,n\ndog,1"},
    ],
)
def test_split_lists_give_the_parts_and_leave_out_the_rest(lists):
    write_media("d/cat/1.png", "d/dog/1.png", "d/fox/1.png")
    for name, content in lists.items():
        write(f"lists/{name}", content)
    data = read("d", lists="lists")
    assert fields(data, "input", "part") == sorted([(CAT, "train"), (DOG, "test")])


def test_a_list_can_make_classes_by_rotation():
    write_media("d/greek/c1/1.png", "d/latin/c2/1.png")
    write("train.txt", "greek/c1/rot000\ngreek/c1/rot090\nthai/c9/rot000\n")
    data = read("d", label="path", lists="train.txt")
    turned = media.content_of(picture(0).rotate(90, expand=True))
    found = [(example.label, example.input.content) for example in data.examples]
    assert found == [("greek/c1/rot000", CAT.content), ("greek/c1/rot090", turned)]
    assert "1 entries are not in the data: thai/c9/rot000" in data.warnings[0]


@pytest.mark.parametrize("path", ["d", "d/list.csv"])
def test_an_edited_image_is_noticed_and_an_unchanged_one_is_not_decoded_again(path, monkeypatch):
    write_media("d/cat/1.png", "d/dog/1.png")
    write("d/list.csv", "file,label\ncat/1.png,cat\ndog/1.png,dog")
    before = fingerprint(Dataset(path=path))
    assert (read(path).examples, fingerprint(Dataset(path=path))) == (PETS, before)
    decoded, decode = [], media.decode
    monkeypatch.setattr(media, "decode", lambda *given: decoded.append(1) or decode(*given))
    shutil.copy("d/cat/1.png", "d/dog/1.png")
    assert fingerprint(Dataset(path=path)) != before
    assert (read(path).examples[1], decoded) == (Example(CAT, "dog"), [1])


@pytest.mark.parametrize(
    ("files", "texts", "keys", "message"),
    [
        (["a/1.png"], {"b/2.jpg": "", "b/3.jpg": "?"}, {}, r"d/b/2.jpg: The image.*too: d/b/3.jpg"),
        (["cat/1.png", "Cat/1.png"], {}, {}, r"'cat' differs only in case"),
        (["a/1.png", "b/1.wav"], {}, {}, r"both images and audio"),
        (["a/1.png", "b/c/1.png"], {}, {}, r"d/a: Files lie here, and also deeper, in d/b/c"),
        (["train/a/1.png", "test/a/1.png", "extra/b/1.png"], {}, {}, r"lie others: extra"),
        (["1.png", "2.png"], {}, {}, r"Give each class a folder"),
        (["train/1.png", "test/2.png"], {}, {}, r"in no class's folder"),
        (["a/1.png", "b/1.png"], {}, {"group": "who"}, r"`group` does not apply"),
        ([], {"a.csv": "", "b.csv": ""}, {}, r"Several tables.*a.csv, b.csv"),
        (["1.png"], {"a.csv": "file,label\n1.png,x\n2.png,y"}, {}, r"a.csv:3: .*'2.png'.*root"),
        (["a/1.png"], {"a.csv": "file,label\nb/1.png,x"}, {}, r"a.csv:2: .*not under"),
        (["a/1.png", "b/1.png"], {"t.txt": "1.png"}, {"lists": "t.txt"}, r"t.txt:1: .*several"),
        (["a/1.png", "b/1.png"], {"t.txt": "c"}, {"lists": "t.txt"}, r"Nothing that is listed"),
        (
            ["a/1.png", "b/1.png"],
            {"test.txt": "a", "train.txt": "b\na"},
            {"lists": "d"},
            r"train.txt:2: 'a' is listed for test too",
        ),
    ],
)
def test_mistakes(files, texts, keys, message):
    write_media(*(f"d/{file}" for file in files))
    for name, content in texts.items():
        write(f"d/{name}", content)
    with pytest.raises(UserError, match=message):
        read("d", **keys)

"""Writing a page without drawing its figures, and reading it as a browser without scripts would."""

import base64
import gzip
import json
import re
import shutil
from html.parser import HTMLParser

from PIL import Image

from carbonbench.analysis.summary import Summary
from carbonbench.core.rows import Indexer
from carbonbench.core.types import Predictions
from carbonbench.report import stages
from carbonbench.report.figures.files import figure_paths
from carbonbench.results.layout import EXAMPLES, PREDICTIONS, RECORDS, ROWS
from carbonbench.results.writer import ResultsWriter


def write_records(folder, episodes, answers, tasks=("t",)):
    """`answers` has the changes to each episode's row of predictions, such as its labels."""
    indexer = Indexer({})
    indexed, rows = list(map(indexer.index, episodes)), indexer.take_own()
    run = {"task": "t", "split": "test", "method": "m", "config": "default", "repeat": 0}
    with ResultsWriter(scratch := folder / "scratch") as writer:
        for task in tasks:
            writer.add_episodes(task, "test", indexed, rows, "pool")
        for index, answer in enumerate(answers):
            given = Predictions(*map(answer.get, ("labels", "scores", "artefacts")))
            writer.add_result(run | {"episode": index, "status": "ok"} | answer, given)
    (folder / RECORDS).mkdir(exist_ok=True)
    for name in (ROWS, EXAMPLES, PREDICTIONS):
        (scratch / name).replace(folder / name)
    shutil.rmtree(scratch)


def write_csv(folder, name, content):
    """As the one table of a finished folder."""
    (path := folder / "tables" / f"{name}.csv").parent.mkdir()
    path.write_bytes(content)
    (folder / "summary.json").touch()
    return path


def written_page(folder, picture=None):
    stages.statistics(folder)
    (folder / "figures").mkdir(exist_ok=True)
    for png, _ in figure_paths(folder, Summary.read(folder).figures):
        (picture or Image.new("RGB", (8, 6))).save(png)
    return stages.page(folder)[0]


def packed_mistakes(path):
    """What the page's script is given, for each task."""
    packed = json.loads(re.search(r'id="packed">(.*)</script>', path.read_text())[1])
    return [json.loads(gzip.decompress(base64.b64decode(own))) for own in packed["mistakes"]]


class Page(HTMLParser):
    """`text` has each section's, by its id; `images` has their descriptions."""

    def __init__(self, path):
        super().__init__()
        self.text, self.images, self.addresses, self.section = {}, [], [], None
        self.feed(path.read_text().partition("</main>")[0])
        self.text = {name: " ".join(text.split()) for name, text in self.text.items()}

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.addresses += [attributes[key] for key in ("src", "href") if key in attributes]
        self.images += [attributes["alt"]] if tag == "img" else []
        self.section = attributes["id"] if tag == "section" else self.section

    def handle_data(self, data):
        self.text[self.section] = f"{self.text.get(self.section, '')} {data}"

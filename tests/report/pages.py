"""Writing a page without drawing its figures, and reading it as a browser without scripts would."""

from html.parser import HTMLParser
from itertools import product
from types import SimpleNamespace

from PIL import Image

from carbonbench.analysis.summary import Summary
from carbonbench.report import stages
from carbonbench.report.figures.files import figure_paths
from carbonbench.results import example_records, records


def write_records(folder, episodes, answers, tasks=("t",)):
    """`answers` has the changes to each episode's row of predictions, such as its labels."""
    run = {"task": "t", "split": "test"}
    path, schema = folder / example_records.EXAMPLES, example_records.EXAMPLES_SCHEMA
    with records.writing_rows(path, schema) as rows:
        for task, episode in product(tasks, episodes):
            rows.add(example_records.example_row(SimpleNamespace(task=task, split="test"), episode))
    with records.writing_rows(folder / records.PREDICTIONS, records.PREDICTIONS_SCHEMA) as rows:
        for index, answer in enumerate(answers):
            row = run | {"method": "m", "config": "default", "episode": index, "repeat": 0}
            row |= {key: answer[key] for key in row.keys() & answer.keys()}
            rows.add(row | records.prediction_row({"status": "ok"} | answer))


def written_page(folder, picture=None):
    stages.statistics(folder)
    (folder / "figures").mkdir(exist_ok=True)
    for png, _ in figure_paths(folder, Summary.read(folder).figures):
        (picture or Image.new("RGB", (8, 6))).save(png)
    return stages.page(folder)[0]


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

"""The Python API in a real Jupyter kernel."""

import shutil
import signal
import threading

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from project import CHECKOUT, still_running, wait_for

import carbonbench as cb

# What a caller could notice of its own process.
STATE = """
import os, random, signal, sys
import numpy as np

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    generators = random.getstate(), np.random.get_state()[1].tolist()
    ours = [name for name in sys.modules if name in ("mine", "torch")]
    return os.getcwd(), dict(os.environ), list(sys.path), handlers, generators, ours
"""


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / ".jupyter"))


def shown(cell):
    texts = (out.get("text") or out.get("data", {}).get("text/plain", "") for out in cell.outputs)
    return "\n".join(texts)


def test_the_quick_start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = nbformat.read(CHECKOUT / "examples" / "quickstart.ipynb", as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    client = NotebookClient(notebook, timeout=600)
    frames, update = [], client._update_display_id
    monkeypatch.setattr(
        client, "_update_display_id", lambda at, msg: (frames.append(msg), update(at, msg))
    )
    client.execute()
    _, run, *_, recommend, export, predict = map(shown, code)
    bars = [frame["content"]["data"]["text/plain"] for frame in frames]
    assert any("/40 episodes" in bar for bar in bars) and "Done" in run
    assert "<Results of 'tickets' in results/tickets" in run and "trivial, simpleshot" in run
    assert "simpleshot" in recommend.splitlines()[0] and "Expected accuracy" in export
    assert predict == "['shipping', 'billing']"
    assert not [out for cell in code for out in cell.outputs if out.get("name") == "stderr"]


@pytest.mark.slow
def test_an_interrupt_an_edit_and_a_thread_in_one_kernel(project):
    project.task["episodes"], project.study["protocol"]["shard_size"] = 4, 2
    project.after_adapting(
        "while os.path.exists('hold') and len(open('calls.txt').readlines()) > 3: time.sleep(0.02)"
    )
    hold = project.write("hold", "")
    client = NotebookClient(nbformat.v4.new_notebook(), timeout=600, allow_errors=True)

    def execute(source):
        client.nb.cells.append(cell := nbformat.v4.new_code_cell(source))
        client.execute_cell(cell, len(client.nb.cells) - 1)
        return next((out.ename for out in cell.outputs if "ename" in out), None) or shown(cell)

    with client.setup_kernel():
        execute(f"{STATE}\nstudy = {project.study}")
        execute("before = state(); import carbonbench as cb")
        kernel, jobs = psutil.Process(client.km.provisioner.pid), []

        def interrupt():
            wait_for(lambda: len(project.calls()) > 3)
            jobs.extend(kernel.children(recursive=True))
            kernel.send_signal(signal.SIGINT)

        threading.Thread(target=interrupt).start()
        assert execute("cb.run(study, snakemake='--cores 1')") == "KeyboardInterrupt"
        wait_for(lambda: not still_running(jobs), seconds=20)
        kept = project.shards()
        assert len(kept) == 1 and len(jobs) > 2

        hold.unlink()
        assert "2 episodes to run, in 1 part. 2 episodes kept" in execute("first = cb.run(study)")
        assert kept.items() < project.shards().items()
        assert execute("print(*first.episodes.status)") == "ok ok ok ok\n"
        assert execute("first.predictions().prediction.nunique() > 1") == "True"

        project.edit("mine.py", "[nearest(text) if", "[0 and nearest(text) if")
        # It starts between cells, where a kernel ignores SIGINT.
        execute(
            "import threading; done = []\n"
            "thread = threading.Timer(0.5, lambda: done.append(cb.run(study))); thread.start()"
        )
        wait_for(lambda: len(project.shards()) == 4)
        execute("thread.join()")
        assert float(execute("print(done[0].episodes.utility.max())")) == pytest.approx(1 / 3)
        assert float(execute("print(first.episodes.utility.min())")) > 0.6
        assert execute("first.table('points')") == "UserError"

        assert "trust_code=True" in execute("done[0].export('model')")
        assert execute("cb.run(study | {'sead': 1})") == "UserError"
        assert execute("[at for at, now in enumerate(state()) if now != before[at]]") == "[]"
        assert not kernel.children()


CELLS = [
    "import carbonbench as cb, datasets, numpy as np, pandas as pd\nfrom zlib import crc32",
    "WIDTH = 64\nframe = pd.read_csv('tickets.csv')",
    "def bag(text):\n"
    "    return np.bincount([crc32(w.encode()) % WIDTH for w in text.split()], minlength=WIDTH)",
    "class Bags(cb.BackbonePlugin):\n"
    "    def embed(self, inputs):\n"
    "        return [bag(text) for text in inputs]",
    "from tools import best",
    "class Nearest(cb.Method):\n"
    "    needs = ('embed',)\n\n"
    "    def adapt(self, support, seed):  # It only remembers.\n"
    "        return self.backbone.embed(support.inputs), support.labels\n\n"
    "    def evaluate(self, queries, state, seed):\n"
    "        return [state[1][best(state[0] @ q)] for q in self.backbone.embed(queries.inputs)]",
    "task = {'dataset': frame, 'ways': 3, 'shots': 1, 'queries': 3, 'episodes': 4}\n"
    "def run():\n"
    "    entry = {'method': Nearest, 'backbone': Bags}\n"
    "    study = {'tasks': {'tickets': task}, 'methods': {'nearest': entry}}\n"
    "    loop = [e.utility(e.run(Nearest, backbone=Bags)) for e in cb.episodes(task)]\n"
    "    assert list(cb.run(study).episodes.utility) == loop\n"
    "    print('utilities', loop)",
]


@pytest.mark.slow
def test_classes_and_tables_of_a_notebook_enter_a_study_that_travels(project, monkeypatch):
    project.write("tools.py", "def best(row):\n    return int(row.argmax())")
    client = NotebookClient(nbformat.v4.new_notebook(), timeout=600)

    def execute(source):
        client.nb.cells.append(cell := nbformat.v4.new_code_cell(source))
        client.execute_cell(cell, len(client.nb.cells) - 1, execution_count=len(client.nb.cells))
        return shown(cell)

    with client.setup_kernel():
        *_, first = map(execute, [*CELLS, "run()"])
        assert "4 episodes to run" in first
        execute("def unrelated(): pass\nimport json")
        execute(
            "task['dataset'] = datasets.Dataset.from_pandas(frame).class_encode_column('label')"
        )
        shards = project.shards()
        execute(f"{CELLS[-2]}\nrun()")
        assert project.shards() == shards
        execute("WIDTH = 2")
        edited = execute("run()")
        assert "4 episodes to run" in edited
        assert edited.partition("utilities")[2] != first.partition("utilities")[2]

    sources = [path.read_text() for path in project.results.glob("records/plugins/*/*.py")]
    assert len(sources) == 3 and all(any(part in text for text in sources) for part in CELLS[2:6])
    colleague = project.folder / "colleague"
    shutil.copytree(project.results, colleague / "shared")
    shutil.copy("tickets.csv", colleague / "mine.csv")
    monkeypatch.chdir(colleague)
    study = {"extends": "shared/records/config.yaml"}
    with pytest.raises(cb.UserError, match=r"(?s)tickets.parquet' is not here.*from_notebook.py"):
        cb.run(study, progress=False)
    study["tasks"] = {"tickets": {"dataset": {"path": "mine.csv"}}}
    again = cb.run(study, trust_code=True, progress=False)
    assert again.episodes.output_hash.equals(project.log().output_hash) and not again.warnings

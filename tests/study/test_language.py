"""The short forms of the config language, which users' studies rely on."""

import pytest

from carbonbench.study.gates import check_gates
from carbonbench.study.grid import expand
from carbonbench.study.reading import read_config, read_study

STUDY = """\
track: {data: open, resources: [{name: forum posts, source: ..., licence: CC0}]}
tasks:
  birds:
    dataset: {path: cub, descriptions: classes.csv}
    regime: cross_domain
    source: {path: mini-imagenet}
    split: {memory: 0.3, diagnostic: 0.1}
    family: classification
    utility: macro_f1
    unlabelled: 20
    dev_episodes: 200
    weight: 2
    grid: {shift.blur: [0, 1, 2]}
memories:
  main: {kind: labelled, index: hnsw, irrelevant: 0.2}
methods:
  mine: {method: "my_methods.py:Majority", tasks: [birds]}
  maml: {tasks: [birds], backbone: conv4, meta_train: {episodes: 2000}, grid: {steps: [1, 5, 10]}}
  rag: {method: ridge, memory: main, grid: {retrieved: [4, 16], pool: [50, 200]}}
  finetune: {tasks: [birds], backbone: facebook/dinov2-small, role: reference}
gates:
  gate:
    {kind: threshold, tasks: [birds], actions: [rag, maml], score: loo, cost: proxy,
     lambdas: [0.001, 0.01]}
protocol: {repeats: {episodes: 20, same_seed: 2, new_seed: 2}}
carbon: {country: DEU}
prices: {device_hour: 2.5}
analysis:
  proxy: {alpha: 1, beta: 0.1, gamma: 0.5}
  joint_budgets: {edge: {joules: 10, tokens: 2000}}
  weighted_costs: {blend: {joules: {weight: 0.5, scale: 100}, tokens: {weight: 0.5, scale: 5000}}}
  ablations: [{method: rag, knob: retrieved}]
  portfolio: {joules: 5}
"""


def test_a_study_with_every_section(project):
    file = read_config(project.write("study.yaml", STUDY))
    check_gates(study := read_study(file), file)
    assert [task.severity for task in study.tasks.values()] == [0, 1, 2]
    assert study.methods["mine"].tasks == list(study.tasks)
    assert [len(expand(entry)) for entry in study.methods.values()] == [1, 3, 4, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "method", "words"),
    [
        ("{dataset: banking77, shift: {labels: permuted}}", "trivial", "permuted class names"),
        ("{simulator: bottleneck, delta: 1, shots: 32}", "ridge", "at delta 1, 32-shot"),
        ("{dataset: clinc150, federated: {clients: 5, partition: dirichlet}}", "trivial", "5 cl"),
        ("{dataset: xsid, continual: {block: 10, drift: language}}", "reset", "blocks"),
    ],
    ids=["renamed", "simulated", "clients", "drifting"],
)
def test_a_task_of_each_kind_needs_no_other_key(project, mirror, task, method, words):
    project.study["tasks"] = read_config(project.write("t.yaml", f"t: {task}")).data
    project.study["methods"] = {method: {}}
    assert words in project.plan().tasks["t"].description

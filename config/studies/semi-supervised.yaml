# What are unlabelled inputs worth, and what do they cost? docs/results.md has the findings.
#
#   carbonbench run config/studies/semi-supervised.yaml
#
# Each use runs beside its control, at the default weights, which were chosen on dev.
tasks:
  banking: {dataset: banking77, ways: 5, shots: 1, queries: 5, unlabelled: 10, episodes: 1000}
  digits: {dataset: digits, ways: all, shots: 5, queries: 10, unlabelled: 20, episodes: 1000}

methods:                                          # MiniLM reads texts, and `identity` pixels
  blend:
    tasks: [banking]
    grid: {self_training: [0, 5]}
  simpleshot:
    grid:
      - centre: [none, support, unlabelled]
      - whiten: [support, unlabelled]
      - transductive: [true]
  linear_probe:
    grid: {regulariser: [none, entropy, squared_output]}
  ridge:
    tasks: [digits]
    grid: {regulariser: [none, consistency, squared_output]}
  lora:
    tasks: [banking]
    episodes: 30                                  # tuning is slow
    steps: 4
    lr: 1e-3
    unlabelled_batch: 8
    grid: {regulariser: [none, entropy, consistency, squared_output]}

protocol: {metered: 10}
analysis:
  costs: [flops]
  ablations:
    - {method: blend, knob: self_training}
    - {method: simpleshot, knob: centre}
    - {method: simpleshot, knob: whiten}
    - {method: simpleshot, knob: transductive}
    - {method: linear_probe, knob: regulariser}
    - {method: ridge, knob: regulariser}
    - {method: lora, knob: regulariser}

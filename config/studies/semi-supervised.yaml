# What are unlabelled inputs worth, and what do they cost? docs/semi-supervised.md has the findings.
#
#   carbonbench run config/studies/semi-supervised.yaml
#
# Each use runs beside its control, at the default weights, which were chosen on dev.
tasks:
  banking: &banking {dataset: banking77, ways: 5, shots: 1, queries: 5, unlabelled: 10, episodes: 60}
  digits: {dataset: digits, ways: all, shots: 5, queries: 10, unlabelled: 20, episodes: 100}
  banking_tuned: {<<: *banking, episodes: 30}    # its first episodes, since tuning is slow
  typos: {<<: *banking, queries: 2, dev_episodes: 10, episodes: 30, grid: {shift.typos: [0, 0.05]}}

methods:                                          # MiniLM reads texts, and `identity` pixels
  simpleshot:
    tasks: [banking, digits]
    grid:
      - centre: [none, support, unlabelled]
      - whiten: [support, unlabelled]
      - transductive: [true]
  linear_probe:
    tasks: [banking, digits]
    grid: {regulariser: [none, entropy, consistency, squared_output]}
  ridge:
    tasks: [digits]
    grid: {regulariser: [none, consistency, squared_output]}
  lora:
    tasks: [banking_tuned]
    steps: 4
    lr: 1e-3
    unlabelled_batch: 8
    grid: {regulariser: [none, entropy, consistency, squared_output]}
  ngrams: {method: simpleshot, tasks: [typos], backbone: tfidf}
  encoder: {method: simpleshot, tasks: [typos]}

gates:                                            # for its scores' AUC, with and without them
  route:
    tasks: [typos]
    actions: [encoder, ngrams]
    score: geometry
    other_scores: [{name: geometry, unlabelled: false}]
    cost: flops
    lambdas: [0]

protocol: {shard_size: 100}
analysis:
  interval: t     # approximate. Betting would need thousands of episodes for gaps of one point.
  costs: [flops]
  ablations:
    - {method: simpleshot, knob: centre}
    - {method: simpleshot, knob: whiten}
    - {method: simpleshot, knob: transductive}
    - {method: linear_probe, knob: regulariser}
    - {method: ridge, knob: regulariser}
    - {method: lora, knob: regulariser}

# Every family of methods, on two CPU cores: the reference suite's small companion.
# docs/results.md has the findings.
#
#   carbonbench run config/studies/baselines.yaml
#
# Every knob that is not named is at its default, which was chosen on dev episodes.
tasks:                                            # all three draw the same examples
  banking: &banking
    dataset: banking77
    split: {dev: 0.3, memory: 0.2}
    ways: 5
    shots: 2
    queries: 3
    episodes: 600                                 # cheap for plain heads. The rest stop at 60.
  typos: {<<: *banking, shift: {typos: 0.1}}
  permuted: {<<: *banking, shift: {labels: permuted}}   # no class keeps its own name

memories:
  main: {kind: unlabelled}                        # so that no method sees more labels

methods:                                          # the default encoder is all-MiniLM-L6-v2
  # Frozen features.
  ngrams: {method: simpleshot, backbone: tfidf}
  simpleshot:
  linear_probe: {tasks: &texts [banking, typos]}

  # Meta-learned, on a head over the frozen encoder.
  protonet: &meta {tasks: [banking], episodes: 60, meta_train: {episodes: 500}}
  maml: {<<: *meta, grid: {steps: [1, 5]}}

  # Tuned.
  lora: {tasks: *texts, episodes: 60, grid: {steps: [1, 4, 8]}}
  finetune: &tuned {tasks: [banking], episodes: 60, grid: {steps: [1, 4]}}
  adapter: *tuned
  ia3: *tuned
  bitfit: *tuned
  setfit: *tuned

  # Retrieval, and a hybrid with each of its parts dropped.
  ridge: {tasks: *texts, grid: {retrieved: [0, 10]}}
  hybrid: {tasks: [banking], episodes: 60, grid: {retrieved: [0, 10], steps: [0, 2]}}

  # One language model, prompted and tuned.
  icl:
    <<: &language_model {backbone: HuggingFaceTB/SmolLM2-135M, episodes: 60}
    grid: {demos: [0, 10]}
  lora_lm: {<<: *language_model, method: lora, tasks: [banking], grid: {steps: [1, 4]}}
  icl_ablated:                                    # not ranked, so that no order is picked on test
    method: icl
    role: reference
    tasks: [banking]
    <<: *language_model
    demos: 10
    grid:
      - {order: [interleaved, random, canonical], calibration: [none]}
      - {order: [interleaved], calibration: [contextual]}

protocol: {shard_size: 60, metered: 60}
analysis:
  costs:
    joules: {budgets: [0.3, 3, 30], range: [0.1, 100]}
    flops: {budgets: [1e9, 2e10, 1e12], range: [1e9, 1e12]}
  targets: [0.7, 0.9]
  ablations:
    - {method: icl_ablated, knob: order}
    - {method: icl_ablated, knob: calibration}
    - {method: icl, knob: demos}
    - {method: hybrid, knob: retrieved}
    - {method: hybrid, knob: steps}
    - {method: ridge, knob: retrieved}

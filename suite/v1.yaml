# The reference suite, version 1. It is sized for a GPU: see docs/suite.md.
#
# Never edit it, which marks every result custom. Write `extends: suite/v1` in a study of your own.
name: suite-v1
seed: 0

revisions:
  sentence-transformers/all-MiniLM-L6-v2: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
  facebook/dinov2-small: ed25f3a31f01632728cabb09d1542f84ab7b0056
  openai/whisper-tiny: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af
  HuggingFaceTB/SmolLM2-135M: 93efa2f097d58c2a74874c7e644dbc9b0cee75a2

# Each modality under each regime. The media sets have 20 or more examples a class.
tasks:
  text_in_domain: &text {dataset: banking77, ways: 5, shots: 5, queries: 5, episodes: 600}
  text_cross_label:
    <<: *text
    dataset: {path: clinc150, domain: domain}
    regime: cross_label
    split: {dev: 0.4}
  text_cross_domain: {<<: *text, regime: cross_domain, source: clinc150, split: {}}
  image_in_domain: &image {dataset: grocery_store, ways: 5, shots: 2, queries: 3, episodes: 600}
  image_cross_label: {<<: *image, regime: cross_label}
  image_cross_domain:
    <<: *image
    dataset: {path: grocery_store, domain: aisle}
    regime: cross_domain
    split: {dev_domains: [Packages]}
  audio_in_domain: &audio {dataset: esc10, ways: 5, shots: 2, queries: 2, episodes: 600}
  audio_cross_label: {<<: *audio, dataset: fsdd, regime: cross_label, split: {dev: 0.5}}
  audio_cross_domain:
    <<: *audio
    dataset: {path: fsdd, domain: speaker}
    regime: cross_domain

# With no `backbone`, text gets MiniLM, images DINOv2 and audio Whisper.
methods:
  trivial: {role: reference}
  simpleshot:
  linear_probe:
  ridge:

  protonet:
  maml: &inner_steps {grid: {steps: [1, 5, 10]}}
  fomaml: *inner_steps
  anil: *inner_steps

  finetune: &steps {grid: {steps: [1, 2, 5, 10]}}
  lora: {grid: &ranks {rank: [2, 4, 8, 16], steps: [1, 2, 5, 10]}}
  adapter: *steps
  ia3: *steps
  bitfit: *steps
  setfit:
    <<: *steps
    tasks: &text_tasks [text_in_domain, text_cross_label, text_cross_domain]

  icl:
    tasks: *text_tasks
    backbone: &language_model HuggingFaceTB/SmolLM2-135M
    grid:
      - {demos: [0], order: [interleaved], calibration: [none, contextual]}
      - {demos: [5, 10, 25], order: [interleaved, random, canonical], calibration: [none, contextual]}
      - {demos: [25], order: [interleaved], calibration: [temperature]}
  lora_lm: {method: lora, tasks: *text_tasks, backbone: *language_model, grid: *ranks}

protocol:
  shard_size: 100
  repeats: {episodes: 20, same_seed: 1, new_seed: 1}

analysis:
  confidence: 0.95
  interval: betting
  costs:
    joules: {budgets: [1, 10, 100, 1000], range: [0.1, 10000]}
    flops: {budgets: [1e11, 1e12, 1e13], range: [1e10, 1e14]}
    tokens: {budgets: [1000, 10000, 100000], range: [100, 100000]}
    seconds: {budgets: [0.1, 1, 10], range: [0.01, 100]}
  targets: [0.7, 0.8, 0.9]
  ablations:
    - {method: icl, knob: order}
    - {method: icl, knob: calibration}
    - {method: lora, knob: rank}

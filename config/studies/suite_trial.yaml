# One episode of each modality, for the cheapest config of each of the suite's methods. Run it to
# try a machine before the whole suite. Its accuracies mean nothing.
#
#   carbonbench run config/studies/suite_trial.yaml
extends: suite/v2

tasks:
  text_in_domain: &one {episodes: 1}
  image_in_domain: *one
  audio_in_domain: *one
  text_cross_label: false
  text_cross_domain: false
  image_cross_label: false
  image_cross_domain: false
  audio_cross_label: false
  audio_cross_domain: false

methods:
  protonet: &brief {meta_train: {episodes: 4}}
  maml: &one_inner_step {<<: *brief, grid: {steps: [1]}}
  fomaml: *one_inner_step
  anil: *one_inner_step
  finetune: &one_step {grid: {steps: [1]}}
  adapter: *one_step
  ia3: *one_step
  bitfit: *one_step
  setfit: *one_step
  lora: &least_rank {grid: {rank: [2], steps: [1]}}
  lora_lm: *least_rank
  icl: {grid: {demos: [0]}}

protocol: {repeats: {same_seed: 0, new_seed: 0}}
analysis: {ablations: []}

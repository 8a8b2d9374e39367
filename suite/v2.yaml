# The reference suite, version 2: the tasks and methods of version 1, raced. See docs/suite.md.
#
# Never edit it, which marks every result custom. Write `extends: suite/v2` in a study of your own.
extends: suite/v1
name: suite-v2

tasks:
  text_in_domain: &raced {episodes: {max: 6144, tolerance: 0.01}}
  text_cross_label: *raced
  text_cross_domain: *raced
  image_in_domain: *raced
  image_cross_label: *raced
  image_cross_domain: *raced
  audio_in_domain: *raced
  audio_cross_label: *raced
  audio_cross_domain: *raced

# These run a model in every episode, so they stop where version 1 does, if not before.
methods:
  protonet: &capped {episodes: 600}
  maml: *capped
  fomaml: *capped
  anil: *capped
  finetune: *capped
  lora: *capped
  adapter: *capped
  ia3: *capped
  bitfit: *capped
  setfit: *capped
  icl: *capped
  lora_lm: *capped

protocol: {metered: 100}

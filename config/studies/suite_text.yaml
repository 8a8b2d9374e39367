# The part of the reference suite that a CPU runs at full size: frozen methods on its text tasks.
# docs/results.md has the findings.
#
#   carbonbench run config/studies/suite_text.yaml
extends: suite/v2

tasks:
  image_in_domain: false
  image_cross_label: false
  image_cross_domain: false
  audio_in_domain: false
  audio_cross_label: false
  audio_cross_domain: false

methods:
  protonet: false
  maml: false
  fomaml: false
  anil: false
  finetune: false
  lora: false
  adapter: false
  ia3: false
  bitfit: false
  setfit: false
  icl: false
  lora_lm: false

analysis: {ablations: null}

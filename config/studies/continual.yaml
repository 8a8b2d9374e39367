# The four continual baselines under two kinds of drift, each beside its control that carries
# nothing. Each task has 30 blocks of 6 episodes. figures/positions-*.png draw accuracy by position.
#
#   carbonbench run config/studies/continual.yaml
name: continual

tasks:
  # The same five intents, in English at first, and with more German in each episode.
  languages:
    dataset: {path: xsid, languages: [en, de]}
    continual: {block: 6, drift: language, order: [en, de], pace: gradual}
    ways: 5
    shots: 1
    queries: 2
    episodes: 180
  # Three new intents in every other episode. The queries ask for all that have come so far.
  classes:
    dataset: banking77
    continual: {block: 6, drift: classes, stages: 3}
    ways: 3
    shots: 1
    queries: 2
    episodes: 180

# With no `backbone`, each gets MiniLM. No knob has been tuned.
methods:
  reset:
  running_means:
  replay:
    grid: {size: [0, 10]}
  carried_lora:
    steps: 2
    lr: 1e-3
    grid: {carry: [both, nothing]}

# One job for each task and config, since loading the model would otherwise take most of the time.
protocol: {shard_size: 180}

analysis:
  # Approximate, and far narrower on 30 blocks than the default, `betting`.
  interval: t
  costs:
    flops: {budgets: [1e10, 1e11], range: [1e9, 1e11]}
    joules: {budgets: [1, 10], range: [0.1, 10]}
    state_bytes: {budgets: [1e3, 1e5, 1e7], range: [100, 1e7]}
  ablations:
    - {method: replay, knob: size}
    - {method: carried_lora, knob: carry}

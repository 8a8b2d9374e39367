# The four continual baselines under three kinds of drift, each beside its control that carries
# nothing. Each task has 30 blocks of 6 episodes. figures/positions-*.png draw accuracy by position.
#
#   carbonbench run config/studies/continual.yaml
name: continual

tasks:
  # The same five intents in English, then German, then English again.
  languages:
    dataset: {path: xsid, languages: [en, de]}
    continual: {block: 6, drift: language, order: [en, de, en]}
    ways: 5
    shots: 1
    queries: 3
    episodes: 180
  # Clean text at first, and more typos in each episode.
  typos:
    dataset: banking77
    shift: {typos: 0.2}
    continual: {block: 6, drift: shift, pace: gradual}
    ways: 5
    shots: 1
    queries: 3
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
    grid: {decay: [1, 0.5]}
  replay:
    grid: {size: [0, 15]}
  carried_lora:
    steps: 4
    grid: {carry: [both, adapter, nothing]}

# One job for each task and config, since loading the model would otherwise take most of the time.
protocol: {shard_size: 180}

analysis:
  # Approximate. On 30 blocks, the default `betting` intervals are several times as wide.
  interval: t
  costs:
    flops: {budgets: [1e10, 1e11], range: [1e9, 1e11]}
    joules: {budgets: [1, 10], range: [0.1, 10]}
    state_bytes: {budgets: [1e3, 1e4, 1e7], range: [100, 1e7]}
  ablations:
    - {method: running_means, knob: decay}
    - {method: replay, knob: size}
    - {method: carried_lora, knob: carry}

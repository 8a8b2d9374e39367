# The gate's logic where the truth is known. It shows nothing about real models.
# No data, network or torch; 107 short jobs, about 4 CPU-minutes. Findings: docs/results.md.
#
# Loss is the excess squared error over the range's width squared, which is 4 here. The lambdas
# are divided alike, so 0.00075 is 0.003 in the error's own units, as tables/simulator_gate.csv has it.
name: simulator
tasks:
  # Half the episodes have no shift, and half one that the frozen features cannot see.
  mixed: {simulator: bottleneck, shots: 32, range: [-1, 1], episodes: 400, dev_episodes: 50, grid: {delta: [0, 1]}}
  # Error against further draws, rank and steps.
  bottleneck: {simulator: bottleneck, delta: 1, shots: 32, further: 256, episodes: 30}
  flat: {simulator: flat, delta: 1, directions: 2, shots: 32, further: 256, episodes: 30}
  # The negative controls.
  linear: {simulator: linear, shots: 32, further: 32, range: [-1, 1], episodes: 100, dev_episodes: 50, grid: {delta: [0, 1]}}
  subspaces: {simulator: subspaces, shots: 32, further: 32, range: [-1, 1], episodes: 100, dev_episodes: 50, grid: {delta: [0, 1]}}
  logistic: {simulator: logistic, delta: 1, shots: 16, queries: 20, further: 0, episodes: 30}
  softmax: {simulator: softmax, delta: 1, ways: 4, shots: 8, queries: 10, further: 0, episodes: 30}
methods:
  # Support only, ICL, PEFT and hybrids. Of L in {0, 8, 16, 32, 64} by r in {0, 1, 2, 4, 8}, these
  # were the best at some lambda on another seed, for one delta or for both.
  policies:
    method: reduced_rank
    tasks: [mixed]
    grid:
      - {retrieved: [0, 16, 64], rank: 0}
      - {retrieved: 0, rank: [1, 2]}
      - {retrieved: 16, rank: 2}
      - {retrieved: 32, rank: [4, 8]}
      - {retrieved: 64, rank: 8}
  # The required baseline: ridge on (z, v).
  whole_state: {method: ridge, tasks: [mixed, bottleneck], backbone: identity, normalise: false, role: reference}
  sweep:
    method: reduced_rank
    tasks: [bottleneck]
    grid:
      - {retrieved: [0, 16, 64, 256], rank: 0}
      - {retrieved: 256, rank: [1, 2, 4, 8]}
      - {retrieved: 256, rank: 2, steps: [1, 4]}
  flat_sweep: {method: reduced_rank, tasks: [flat], grid: {retrieved: 256, rank: [0, 1, 2, 4]}}
  icl: {method: reduced_rank, tasks: [linear, subspaces], rank: 0, grid: {retrieved: [0, 32]}}
  peft: {method: reduced_rank, tasks: [linear, subspaces], refit: false, grid: {rank: [1, 4]}}
  logits:
    method: reduced_rank
    tasks: [logistic, softmax]
    grid: [{rank: 0, refit: [false, true]}, {rank: [1, 3], refit: false}]
gates:
  gate: &gate
    kind: threshold
    tasks: [mixed]
    actions: [policies]
    score: loo
    lambdas: [0.000075, 0.00025, 0.00075, 0.0025, 0.005, 0.015]   # At the last, no rank is worth its cost.
  alike_gate: {<<: *gate, tasks: ["mixed:delta=1"]}
  linear_gate: {<<: *gate, tasks: [linear], actions: [icl, peft]}
  subspaces_gate: {<<: *gate, tasks: [subspaces], actions: [icl, peft]}
protocol: {shard_size: 400, metered: all}   # an episode costs no more to meter than to run
analysis:
  proxy: {alpha: 1, gamma: 0.1, beta: 20}   # 1.1 L + 20 r
  costs:
    proxy: {budgets: [20, 100], range: [10, 500]}

# What does talking to a server buy clients who each hold a few examples, and for how many bytes?
name: federated
tasks:
  skewed:             # any client may be asked about any class
    dataset: banking77
    split: {dev: 0.3, memory: 0.1}
    ways: 10
    shots: 3
    queries: 3
    episodes: 30
    federated: {clients: 5, partition: dirichlet}
  personal:           # a client holds few classes, and is asked about those
    dataset: banking77
    split: {dev: 0.3, memory: 0.1}
    ways: 10
    shots: 3
    queries: 3
    episodes: 60
    federated: {clients: 5, partition: dirichlet, alpha: 0.1, queries: per_client}
  domains:            # a client holds whole scenarios, and is asked about those
    dataset: {path: hwu64, domain: scenario}
    small_classes: skip
    ways: 10
    shots: 3
    queries: 3
    episodes: 60
    federated: {clients: 5, partition: domain, queries: per_client}
memories:
  own_part: {kind: unlabelled, held_by: clients}
  central: {kind: unlabelled, held_by: server}
methods:              # all on all-MiniLM-L6-v2
  # Local only: ordinary methods, on each client alone.
  simpleshot: {}
  lora: {tasks: [skewed], rank: 4, steps: 2}
  # With a server.
  shared_means:
    tasks: [skewed]
    grid: [{bits: [32, 8, 4]}, {bits: 4, keep: [0.1, 0.02]}]
  private_means:
    method: shared_means
    tasks: [skewed]
    bits: 8
    grid: {epsilon: [8, 64]}
  fedavg_head:
    tasks: [skewed]
    grid: [{bits: 8, rounds: [1, 4, 16]}, {bits: 4, keep: 0.1, rounds: 16}]
  fedavg_lora:
    tasks: [skewed]
    rank: 4
    rounds: 2
    steps: 1
    grid: [{bits: 32}, {bits: 4, keep: 0.01}]
  retrieval:
    method: ridge
    tasks: [skewed]
    retrieved: 10
    grid: {memory: [own_part, central]}
  # A shared model beside one that each client then adapts.
  means:
    method: shared_means
    tasks: [personal, domains]
    bits: 8
    grid: {mode: [server, hybrid]}
  head:
    method: fedavg_head
    tasks: [personal, domains]
    bits: 8
    rounds: 16
    grid: {mode: [server, hybrid]}
protocol: {shard_size: 60}
analysis:
  costs:
    comm_bytes: {budgets: [0, 1e4, 1e5, 1e6], range: [1e3, 1e8]}
    flops: {budgets: [2e10, 1e11], range: [1e10, 1e12]}
  targets: [0.8, 0.9]
  leaderboard: {cost: comm_bytes}

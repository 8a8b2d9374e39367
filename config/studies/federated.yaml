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
  domains:            # a client holds whole scenarios, and is asked about those
    dataset: {path: hwu64, domain: scenario}
    small_classes: skip
    ways: 10
    shots: 3
    queries: 3
    episodes: 30
    federated: {clients: 5, partition: domain, queries: per_client}
  digits:             # a client holds few classes, and is asked about those
    dataset: digits
    ways: 10
    shots: 5
    queries: 5
    episodes: 200
    federated: {clients: 5, partition: dirichlet, queries: per_client}
memories:
  own_part: {kind: unlabelled, held_by: clients}
  central: {kind: unlabelled, held_by: server}
methods:              # on all-MiniLM-L6-v2, or on the digits' pixels
  simpleshot: {}      # an ordinary method, so each client is alone
  lora: {tasks: [skewed], rank: 4, lr: 1e-3, steps: 2}    # alone too, for as many steps as FedAvg
  shared_means:
    tasks: [skewed]
    grid: [{bits: [32, 8]}, {bits: 4, keep: 0.1}]
  private_means: {method: shared_means, tasks: [skewed], bits: 8, epsilon: 8}
  fedavg_head:
    tasks: [skewed]
    bits: 8
    grid: {rounds: [1, 16]}
  fedavg_lora:
    tasks: [skewed]
    rank: 4
    lr: 1e-3
    rounds: 2
    steps: 1
    grid: [{bits: 32}, {bits: 4, keep: 0.01}]
  retrieval:
    method: ridge
    tasks: [skewed]
    retrieved: 10
    grid: {memory: [own_part, central]}
  # One model for all, beside one that each client then adapts.
  means:
    method: shared_means
    tasks: [domains, digits]
    bits: 8
    grid: {mode: [server, hybrid]}
  head:
    method: fedavg_head
    tasks: [digits]
    steps: 8
    rounds: 16
    grid: [{mode: local}, {mode: [server, hybrid], bits: 8}]
protocol: {shard_size: 200}
analysis:
  costs:
    comm_bytes: {budgets: [0, 1e4, 1e5, 1e6], range: [1e3, 1e8]}
  targets: [0.8, 0.9]

# Does retrieval beat as many random extra shots, and does it help without labels?
name: retrieval
tasks:
  banking:
    dataset: banking77
    split: {dev: 0.3, memory: 0.2}
    ways: 5
    shots: 1
    queries: 3
    episodes: 1000
memories:
  labelled: {kind: labelled, index: hnsw}
  unlabelled: {kind: unlabelled, index: hnsw}
methods:
  support_only: {method: ridge}
  pseudo_labelled: {method: ridge, memory: unlabelled, retrieved: 10}
  similar_shots: {method: ridge, memory: labelled, retrieved: 10}
  diverse_shots: {method: ridge, memory: labelled, retrieved: 10, selector: logdet}
  random_shots: {method: ridge, memory: labelled, retrieved: 10, keys_from: none}
protocol: {metered: 30}
analysis: {compare_to: similar_shots}

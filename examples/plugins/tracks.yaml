# A plug-in on each track. Run it in this folder, beside your own tickets.csv and stop_words.txt.
track:
  data: open
  resources:
    - {name: stop_words.txt, source: our support wiki, licence: CC0}
tasks:
  plain: &small {dataset: tickets.csv, ways: 3, shots: 2, queries: 2, episodes: 4}
  unlabelled: {<<: *small, unlabelled: 3}
  clients: {<<: *small, federated: {clients: 3, partition: dirichlet}}
  drifting: {<<: *small, ways: 2, continual: {block: 4, drift: classes, state_mb: 0.01}}
methods:
  shared_words: {method: "open_track.py:SharedWords", tasks: [plain]}
  soft_k_means: {method: "semi_supervised.py:SoftKMeans", tasks: [unlabelled], backbone: tfidf}
  pooled_words: {method: "federated.py:PooledWords", tasks: [clients]}
  vocabularies: {method: "continual.py:Vocabularies", tasks: [drifting]}

# When does the dearer way pay? Gates on three mixtures of real text. docs/results.md has the findings.
#
#   carbonbench run config/studies/gate.yaml
#   python benchmarks/gate_gains.py results/gate
#
# Shapes, actions, scores and lambdas were chosen on dev rows.
tasks:
  # Clean and misspelt messages.
  typos:
    dataset: banking77
    split: {memory: 0.3}
    ways: 10
    shots: 2
    queries: 8
    dev_episodes: 500
    episodes: 1500
    grid: {shift.typos: [0, 0.1]}
  # Half of the episodes are in English, and half in one of five other languages.
  english: &xsid
    dataset:
      path: xsid
      languages: [en]
      classes: &large_intents [weather/find, BookRestaurant, SearchCreativeWork, AddToPlaylist, PlayMusic,
                               SearchScreeningEvent, RateBook, reminder/set_reminder, alarm/set_alarm]
    split: {dev: 0.4}
    ways: 8
    shots: 2
    queries: 10
    dev_episodes: 500
    episodes: 1000
  translated:
    <<: *xsid
    dataset: {path: xsid, languages: [ar, de, it, tr, zh], classes: *large_intents}
  # Classes that are called `alarm_set` and `play_music`, or A and B.
  names:
    dataset: {path: hwu64, domain: none}
    split: {memory: 0.3}
    small_classes: skip
    ways: 10
    shots: 1
    queries: 8
    unlabelled: 8
    dev_episodes: 500
    episodes: 2000
    grid: {shift.labels: ["true", abstract]}
  # An episode on a language model takes seconds, so these are few and small.
  prompts:
    dataset: {path: clinc150, domain: domain}   # an episode's intents come from one domain
    ways: 2
    shots: 2
    queries: 4
    dev_episodes: 12
    episodes: 20
    grid: {shift.labels: ["true", permuted]}

memories:                                       # unlabelled, so no action sees more labels
  main: {kind: unlabelled}
  noisy_keys: {kind: unlabelled, key_noise: 0.5}
  attacked_keys: {kind: unlabelled, key_attack: 0.5}

methods:
  ngrams: {method: blend, tasks: [typos, english, translated, names], backbone: tfidf}
  minilm:
    method: blend
    tasks: [typos, english, translated]
    backbone: &encoder sentence-transformers/all-MiniLM-L6-v2
  multilingual:
    method: blend
    tasks: [english, translated]
    backbone: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  # On clean English the head's n-grams add little, and take nine tenths of its time.
  named: &named {method: blend, tasks: [names], backbone: *encoder, ngrams: 0}
  self_trained: {<<: *named, self_training: 2}
  retrieval: &retrieval {method: ridge, tasks: [typos, names], backbone: *encoder, memory: main, retrieved: 40}
  noisy_retrieval: {<<: *retrieval, tasks: [names], memory: noisy_keys, episodes: 200}
  attacked_retrieval: {<<: *retrieval, tasks: [names], memory: attacked_keys, episodes: 200}
  adapter: {<<: *retrieval, method: hybrid, tasks: [names], rank: 8, steps: 2, lr: 2e-3, episodes: 25}
  icl:
    tasks: [prompts]
    backbone: &language_model HuggingFaceTB/SmolLM2-135M
    template: arrow
    order: interleaved
  lora: {tasks: [prompts], backbone: *language_model, template: arrow, rank: 16, steps: 6, lr: 2.4e-3}

gates:
  by_typos: &by_typos
    tasks: [typos]
    actions: [ngrams, minilm, retrieval]
    score: [{name: gain, of: [ngrams, minilm]}, {name: loo, backbone: *encoder}]
    cost: flops
    lambdas: [0, 0.7e-12, 1.4e-12, 2.8e-12, 5.6e-12, 11.2e-12, 22.4e-12]   # 1e-12 is a point of accuracy for 10 GFLOPs
  by_language:
    <<: *by_typos
    tasks: [english, translated]
    actions: [ngrams, minilm, multilingual]
    score: {name: gain, of: [ngrams, minilm]}
  by_names: &by_names
    <<: *by_typos
    tasks: [names]
    actions: [ngrams, named, self_trained, retrieval]
    score: {name: gain, of: [ngrams, named]}
  # The negative control: every episode is of clean text.
  all_alike: {<<: *by_typos, tasks: ["typos:shift.typos=0"]}
  # Each of these is replayed on the episodes that all its actions ran.
  with_noisy_keys: {<<: *by_names, actions: [ngrams, named, self_trained, noisy_retrieval]}
  with_attacked_keys: {<<: *by_names, actions: [ngrams, named, self_trained, attacked_retrieval]}
  with_adapter: {<<: *by_names, actions: [ngrams, named, self_trained, retrieval, adapter]}
  prompt_or_tune:
    tasks: [prompts]
    actions: [icl, lora]
    score: prequential
    cost: flops
    lambdas: [0, 0.4e-12, 0.8e-12, 1.6e-12, 3.2e-12]

protocol: {metered: 10, shard_size: 100}
analysis: {costs: [flops]}

# One model, behind a server and loaded locally. It needs no key. Start the server first:
#   transformers serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1 --dtype float32
name: hosted
tasks:
  banking: {dataset: banking77, ways: 5, shots: 2, queries: 2, episodes: 20}
methods:
  served:
    method: icl
    backbone:
      api: http://127.0.0.1:8000/v1
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      name: smol
  local:
    method: icl
    backbone: HuggingFaceTB/SmolLM2-135M-Instruct
    template: label_only
    grid: {decoding: [generate, score]}
protocol: {shard_size: 20}
# Made-up prices, to show the `usd` axis.
prices:
  device_hour: 0.05
  hosted:
    smol: {million_input_tokens: 0.1, million_output_tokens: 0.4}
  limit_usd: 0.05
analysis:
  costs: {usd: {}, tokens: {}, joules: {}}

# Scheduling profiles, a canary split, and prefill and decode on separate workers.
# warmgate serve --config config/fleet-profiles.yaml
providers:
  - name: fleet
    type: vllm
    endpoints:
      - {name: gpu-1, url: "http://gpu-1.example:8000/v1", region: eu-west}
      - {name: gpu-2, url: "http://gpu-2.example:8000/v1", region: us-east}
      - {name: big-1, url: "http://big-1.example:8000/v1", region: eu-west, labels: {pool: long}}

  - name: canary
    type: vllm
    endpoints:
      - {name: new-1, url: "http://new-1.example:8000/v1"}

  - name: split-fleet
    type: vllm # or sglang
    endpoints:
      - {name: prefill-1, url: "http://prefill-1.example:8000/v1", role: prefill}
      - {name: prefill-2, url: "http://prefill-2.example:8000/v1", role: prefill}
      - {name: decode-1, url: "http://decode-1.example:8000/v1", role: decode}
      - {name: decode-2, url: "http://decode-2.example:8000/v1", role: decode}

models:
  # The first profile that leaves any endpoint is used. Each extends the model's mode.
  - name: sql
    targets:
      - {provider: fleet, model: sql-adapter}
    profiles:
      - name: long
        filters:
          - {type: context_length, params: {min_tokens: 32000}}
          - {type: label, params: {match: {pool: long}}}
      - name: usual
        scorers:
          - {type: lora, weight: 8000}
          - kv_use

  # One conversation in twenty goes to the canary, and stays there.
  - name: chat
    targets:
      - {provider: fleet, model: Qwen/Qwen3-32B, weight: 95}
      - {provider: canary, model: Qwen/Qwen3-32B-FP8, weight: 5}

  - name: documents
    targets:
      - {provider: split-fleet, model: Qwen/Qwen3-32B}
    handler: {type: disaggregated, params: {min_uncached_tokens: 1024}}
    profiles:
      - name: decode
        scorers: [kv_use]

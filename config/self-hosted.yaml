# A fleet of your own servers, shared by two teams.
# Set FLEET_KEY, PRODUCT_KEY and RESEARCH_KEY, then: warmgate serve --config config/self-hosted.yaml
providers:
  - name: fleet
    type: vllm
    timeouts: {connect: 2, first_output: 2m}
    endpoints:
      - name: gpu-1
        url: http://gpu-1.example:8000/v1
        api_key: ${FLEET_KEY}
        max_concurrency: 64
      - name: gpu-2
        url: http://gpu-2.example:8000/v1
        api_key: ${FLEET_KEY}
        max_concurrency: 64
      - name: gpu-3
        url: http://gpu-3.example:8000/v1
        api_key: ${FLEET_KEY}
        weight: 2 # twice as fast as the others
        max_concurrency: 128

  - name: spare
    type: llamacpp
    endpoints:
      - name: cpu-1
        url: http://cpu-1.example:8080
        max_concurrency: 4

  - name: embedders
    type: vllm
    endpoints:
      - {name: embed-1, url: "http://embed-1.example:8000/v1"}
      - {name: embed-2, url: "http://embed-2.example:8000/v1"}

models:
  - name: chat
    aliases: [default]
    targets:
      - provider: fleet
        model: Qwen/Qwen3-32B
      - provider: spare
        model: qwen3-8b
        fallback_only: true # only while the fleet cannot serve

  - name: embed
    mode: load_balance # embeddings have no prompt cache to return to
    targets:
      - provider: embedders
        model: Qwen/Qwen3-Embedding-0.6B

tenants:
  - name: product
    keys: ["${PRODUCT_KEY}"]
  - name: research
    keys: ["${RESEARCH_KEY}"]
    models: [chat]

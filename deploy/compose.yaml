# Two replicas behind the gateway, and Prometheus. See docs/deploy.md.
#   SLOTWISE_KEY=$(openssl rand -hex 24) docker compose -f deploy/compose.yaml up --build
name: slotwise

x-replica: &replica
  build:
    context: ..
    target: server
  environment:
    LLAMA_ARG_HF_REPO: ${MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}
    LLAMA_ARG_ALIAS: slotwise
    LLAMA_ARG_ENDPOINT_METRICS: "1"
    LLAMA_ARG_LOG_JSONL: "1"
    LLAMA_API_KEY: ${SLOTWISE_KEY:?set SLOTWISE_KEY to the key that clients will send}
  # A replica sizes its threads and its cache by these, so two on one machine do not fight.
  cpus: ${REPLICA_CPUS:-2}
  mem_limit: ${REPLICA_MEMORY:-4g}
  volumes:
    - models:/models
  stop_grace_period: 45s  # --shutdown-timeout, and time to save the cache
  restart: unless-stopped

services:
  replica-1: *replica
  replica-2: *replica

  gateway:
    build:
      context: ..
      target: gateway
    command:
      - --host=0.0.0.0
      - --port=9930
      - --prometheus-host=0.0.0.0
      - --prometheus-port=29000
      - --api-key=${SLOTWISE_KEY}
      - --policy=cache_aware
      - --balance-abs-threshold=2  # or one shared system prompt sends everyone to one replica
      - --disable-tokenizer-autoload
      - --health-check-interval-secs=2
      - --health-failure-threshold=2
      - --max-payload-size=67108864
      - --worker-urls
      - http://replica-1:9931
      - http://replica-2:9931
    ports:
      - ${LISTEN:-127.0.0.1}:9930:9930
    depends_on:
      replica-1:
        condition: service_healthy
      replica-2:
        condition: service_healthy
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus
    secrets:
      - api-key
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

secrets:
  api-key:
    environment: SLOTWISE_KEY

volumes:
  models:
  metrics:

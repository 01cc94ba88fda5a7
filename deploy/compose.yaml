# The three tiers, with Prometheus and Grafana. docs/engineer/application.md has the steps.
# Inside a container a server listens on every interface. Only `ports` reach the host, on loopback.
name: three-tier

x-models: &models
  type: bind
  source: ${MODEL_REPOSITORY:?Set MODEL_REPOSITORY to the absolute path of a model repository}
  target: /models
  read_only: true

x-app: &app
  build:
    # The wheel has a copy at the same place beside its deploy/. See pyproject.toml.
    context: ../helpers/servinglab/apps/three_tier
    dockerfile: ../../../../deploy/app/Dockerfile
    additional_contexts:
      deploy: app
  restart: unless-stopped

services:
  triton:
    # A Blackwell card needs a later release, such as 25.06.
    image: ${SERVINGLAB_TRITON_IMAGE:-nvcr.io/nvidia/tritonserver:24.10-py3}
    command: [tritonserver, --model-repository, /models, --metrics-config, summary_latencies=true]
    volumes: [*models]
    shm_size: 1g
    restart: unless-stopped

  api:
    <<: *app
    command: [uvicorn, --factory, "three_tier.api:create_app", --host, 0.0.0.0, --port, "8000"]
    environment:
      APP_TRITON: triton:8001
      APP_REPOSITORY: /models
      APP_DATABASE: /data/app.sqlite
      # These pass through from your shell, if they are set there.
      APP_UPSTREAM_URL:
      APP_UPSTREAM_MODEL:
      APP_UPSTREAM_KEY:
      APP_INPUT_PRICE:
      APP_OUTPUT_PRICE:
    volumes: [*models, "app-data:/data"]
    ports: ["127.0.0.1:8000:8000"]
    # Started, and not healthy: login and history must work while Triton does not.
    depends_on: [triton]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/health').raise_for_status()"]
      interval: 10s

  page:
    <<: *app
    command: [python, three_tier/page/run.py]
    environment:
      APP_API_URL: http://api:8000
      STREAMLIT_SERVER_ADDRESS: 0.0.0.0
    ports: ["127.0.0.1:8501:8501"]
    depends_on: [api]

  prometheus:
    image: prom/prometheus:v2.34.0
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus-data:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Set GRAFANA_PASSWORD. There is no default}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  app-data:
  prometheus-data:

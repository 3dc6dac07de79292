# Two nodes with no sticky routing. Set the variables below, then: docker compose up --build
x-node: &node
  build: ../..
  environment:
    GATEWAY_API_KEY: ${GATEWAY_API_KEY:?}
    GATEWAY_STORE: redis://redis:6379
    LLM_BASE_URL: ${LLM_BASE_URL:?}
    LLM_MODEL: ${LLM_MODEL:?}
    LLM_API_KEY: ${LLM_API_KEY:-}
  depends_on:
    redis:
      condition: service_healthy
  stop_grace_period: 30s
  restart: unless-stopped

services:
  one: *node
  two: *node
  redis:
    image: redis:7
    # The record that a side effect has started must outlast a crash of Redis too.
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes: [redis:/data]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
  nginx:
    image: nginx:stable
    volumes: [./nginx.conf:/etc/nginx/conf.d/default.conf:ro]
    ports: ["127.0.0.1:3300:80"]
    depends_on: [one, two]

volumes:
  redis:

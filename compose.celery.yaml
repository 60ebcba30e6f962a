# Adds Redis and two Celery workers to compose.yaml:
#   for name in POSTGRES_PASSWORD REDIS_PASSWORD SLIPSTREAM_WORKER_TOKEN; do
#       echo "$name=$(openssl rand -hex 24)"
#   done >> .env
#   docker compose -f compose.yaml -f compose.celery.yaml up --build
x-celery: &celery
  SLIPSTREAM_BROKER_URL: redis://:${REDIS_PASSWORD:?put a random one in .env}@redis/0
  SLIPSTREAM_WORKER_TOKEN: ${SLIPSTREAM_WORKER_TOKEN:?put a random one in .env}

services:
  slipstream:
    depends_on:
      redis:
        condition: service_started
    environment:
      <<: *celery
      SLIPSTREAM_EXECUTOR: celery

  # A worker shares no volume: it gets code from the server, and sends logs to it.
  worker:
    build: .
    command: worker
    restart: unless-stopped
    deploy:
      replicas: 2
    # So that workers stop first, while the server can still take their results.
    depends_on:
      - slipstream
    environment:
      <<: *celery
      SLIPSTREAM_SERVER_URL: http://slipstream:8080
    # The image's check is for a server. The server's own health shows the workers.
    healthcheck:
      disable: true
    # The time that running tasks get to finish.
    stop_grace_period: 10m

  # It needs no volume: the server sends again what it loses.
  redis:
    image: redis:7
    restart: unless-stopped
    command: ["redis-server", "--save", "", "--requirepass", "${REDIS_PASSWORD:?put a random one in .env}"]

# Slipstream with a separate Postgres:
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" >> .env
#   docker compose up --build
services:
  slipstream:
    build: .
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      SLIPSTREAM_DATABASE_URL: postgresql://slipstream:${POSTGRES_PASSWORD:?put a random one in .env}@postgres/slipstream
      # Passed on if you set it. Otherwise one is generated and printed at the first start.
      SLIPSTREAM_ADMIN_PASSWORD:
    ports:
      - "127.0.0.1:8080:8080"
    volumes:
      - ./dags:/dags:ro
      - home:/data
    # Longer than SLIPSTREAM_GRACE_SECONDS, the time that running tasks get to finish.
    stop_grace_period: 30s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: slipstream
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put a random one in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the image's temporary first server answers on the socket.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=slipstream"]
      interval: 2s
      retries: 30

volumes:
  home:
  database:

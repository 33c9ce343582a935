# PostgreSQL, two workers and the console. docs/guides/deploying.md says how to start it.
name: becalm

x-becalm: &becalm
  build: {context: ../.., dockerfile: examples/deploy/Dockerfile}
  init: true  # It reaps the processes that calls leave behind.
  restart: unless-stopped
  volumes: [state:/state]
  environment:
    BECALM_URL: postgresql://becalm@db/becalm
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    BECALM_ENCRYPTION_KEY: ${BECALM_ENCRYPTION_KEY:-}
  depends_on:
    init: {condition: service_completed_successfully}

services:
  db:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: becalm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes: [db:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, because the image first starts a server that has only a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, becalm]
      interval: 2s
      retries: 30

  init:
    <<: *becalm
    command: [init]
    restart: "no"
    depends_on:
      db: {condition: service_healthy}

  worker:
    <<: *becalm
    command: [worker, agents.py, --drain, 50s, --log-format, json]
    stop_grace_period: 60s
    deploy: {replicas: 2}

  console:
    <<: *becalm
    command: [serve, --host, 0.0.0.0, --port, "8765"]
    # Only this machine can reach it. For others, put a proxy with TLS in front, and add --allow-host.
    ports: ["127.0.0.1:8765:8765"]

volumes:
  db:
  state:

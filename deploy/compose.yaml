# One host. Settings come from deploy/.env; docs/operations.md has the steps.
name: ledgerhook

x-ledgerhook: &ledgerhook
  image: ledgerhook:0.2.0
  env_file: .env
  environment:
    DATABASE_URL: postgresql://ledgerhook:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/ledgerhook
    REDIS_URL: redis://redis
    APP_DATA_ENCRYPTION_KEY: ${APP_DATA_ENCRYPTION_KEY:?set it in deploy/.env}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-long-running-service: &long-running-service
  <<: *ledgerhook
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_started}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/readyz')"]
    interval: 15s
    timeout: 10s

services:
  postgres:
    # POSTGRES_VERSION must be the major version that initialized the volume.
    image: postgres:${POSTGRES_VERSION:-18}
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: ledgerhook
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
      # Explicit, because the image's default data directory depends on its major version.
      PGDATA: /var/lib/postgresql/cluster
    command: [postgres, --max_connections=200, --shared_buffers=256MB, --max_wal_size=4GB]
    volumes: ["postgres:/var/lib/postgresql/cluster"]
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on the Unix socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=ledgerhook]
      interval: 2s
      retries: 60

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, ""]

  migrate:
    <<: *ledgerhook
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: migrate
    depends_on:
      postgres: {condition: service_healthy}

  # Both ports are on loopback. nginx.conf publishes the webhook routes of this service.
  ingress:
    <<: *long-running-service
    command: serve --ingress-only --host 0.0.0.0 --metrics-host 0.0.0.0 --metrics-port 9100
    ports: ["127.0.0.1:8081:8080"]

  api:
    <<: *long-running-service
    command: serve --host 0.0.0.0 --metrics-host 0.0.0.0 --metrics-port 9100
    ports: ["127.0.0.1:8080:8080"]

  worker:
    <<: *long-running-service
    command: worker --metrics-host 0.0.0.0 --metrics-port 9100

volumes:
  postgres:

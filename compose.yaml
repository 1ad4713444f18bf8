# NOT RUN: no container engine was at hand where this was written. docs/how-to/deploy.md lists what
# .env must hold. The bucket is yours, and so is the proxy that ends TLS in front of port 8000.
name: carbon

x-carbon: &carbon
  build: .
  env_file: .env
  environment:
    CARBON_DATABASE_URL: postgresql://carbon:${POSTGRES_PASSWORD:?}@postgres/carbon
    CARBON_BROKER_URL: redis://:${VALKEY_PASSWORD:?}@valkey:6379/0
  init: true
  cap_drop: [ALL]

x-service: &service
  <<: *carbon
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    migrate: {condition: service_completed_successfully}
    valkey: {condition: service_started}

services:
  web:
    <<: *service
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 15s
      start_period: 30s

  worker:
    <<: *service
    command: [worker]

  scheduler:
    <<: *service
    command: [scheduler]

  migrate:
    <<: *carbon
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=300, -c, jit=off]
    shm_size: 256mb
    environment:
      POSTGRES_USER: carbon
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: on its first start it answers on the socket before it is ready.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=carbon]
      interval: 2s
      retries: 30

  # No volume: a message only says that a row is waiting, and the tick finds the row again.
  valkey:
    image: valkey/valkey:8
    restart: unless-stopped
    command: [valkey-server, --save, "", --requirepass, "${VALKEY_PASSWORD:?}"]

volumes:
  postgres:

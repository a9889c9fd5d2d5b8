# Needs POSTGRES_PASSWORD and TAGGANT_ADMIN_TOKEN, in .env or the environment. See docs/deployment.md.
name: taggant

x-taggant: &taggant
  build: .
  environment:
    TAGGANT_HOME: /var/lib/taggant
    TAGGANT_DATABASE_URL: postgresql://taggant@postgres:5432/taggant
    # Outside the URL, so that it needs no escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    TAGGANT_BROKER_URL: redis://redis:6379/0
    TAGGANT_ADMIN_TOKEN: ${TAGGANT_ADMIN_TOKEN:?set TAGGANT_ADMIN_TOKEN in .env}
  volumes:
    - files:/var/lib/taggant
  init: true
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  migrate:
    <<: *taggant
    command: [taggant, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *taggant
    command: [taggant, serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 60s

  worker:
    <<: *taggant
    command: [taggant, worker]
    healthcheck:
      test: [CMD-SHELL, 'celery -b "$$TAGGANT_BROKER_URL" inspect ping -t 5 -d "celery@$$(hostname)"']
      start_period: 60s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: taggant
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes:
      - database:/var/lib/postgresql/data
    restart: unless-stopped
    healthcheck:
      # Over TCP, since the image first starts a temporary server on its socket alone.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, taggant]
      interval: 5s

  # It carries only job ids, which are sent again if lost, so it keeps nothing.
  redis:
    image: redis:7
    command: [redis-server, --save, ""]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  database:
  files:

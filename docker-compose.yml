# `docker compose up` needs nothing else. See docs/deployment.md.
name: taggant

x-taggant: &taggant
  build: .
  environment:
    TAGGANT_HOME: /var/lib/taggant
    TAGGANT_DATABASE_URL: postgresql://taggant@postgres:5432/taggant
    TAGGANT_DATABASE_PASSWORD_FILE: /secrets/database
    TAGGANT_BROKER_URL: redis://redis:6379/0
    # Each of these is passed on if .env or the shell sets it.
    TAGGANT_ADMIN_TOKEN:
    TAGGANT_DEVICE:
    TAGGANT_LEASE_SECONDS:
    TAGGANT_STORAGE_URL:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_ENDPOINT:
    FORWARDED_ALLOW_IPS:
  volumes:
    - files:/var/lib/taggant
    - secrets:/secrets:ro
    - ${TAGGANT_BACKUPS:-backups}:/backups
  init: true
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  # Keeps the database's password in a volume: the one given, or else one made at first start.
  password:
    build: .
    environment:
      POSTGRES_PASSWORD:
    command:
      - sh
      - -ec
      - |
        umask 077
        cd /secrets
        if [ -n "$$POSTGRES_PASSWORD" ] || [ ! -s database ]; then
          printf %s "$${POSTGRES_PASSWORD:-$$(python -c 'import secrets; print(secrets.token_hex())')}" > new
          sync new
          mv new database
        fi
    volumes:
      - secrets:/secrets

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
      POSTGRES_PASSWORD_FILE: /secrets/database
    volumes:
      - database:/var/lib/postgresql/data
      - secrets:/secrets:ro
    depends_on:
      password: {condition: service_completed_successfully}
    restart: unless-stopped
    healthcheck:
      # Over TCP, since the image first starts a temporary server on its socket alone.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, taggant]
      interval: 5s

  # Its messages only wake workers, and are sent again if lost, so it keeps nothing.
  redis:
    image: redis:7
    command: [redis-server, --save, ""]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  backups:
  database:
  files:
  secrets:

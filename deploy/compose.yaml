# A team's installation: POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up --build
name: fabweb

x-fabweb: &fabweb
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  volumes: [data:/data]  # the keys and the collected files
  environment:
    DATABASE_URL: postgres://fabweb:${POSTGRES_PASSWORD:?choose one of letters and digits}@postgres/fabweb
    REDIS_URL: redis://redis:6379/0
    FABWEB_URL: ${FABWEB_URL:-http://localhost:8000}
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  web:
    <<: *fabweb
    command: [up, --only, web, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8000/healthz')"]
      start_period: 60s
  worker:
    <<: *fabweb
    command: [up, --only, worker]
  beat:
    <<: *fabweb
    command: [up, --only, beat]
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: fabweb
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one of letters and digits}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, fabweb]
      interval: 5s
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]  # it only wakes workers, so nothing in it has to last

volumes:
  data:
  database:

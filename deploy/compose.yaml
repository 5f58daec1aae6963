# urbanloc on one machine. See docs/operations.md.
name: urbanloc

x-environment: &environment
  URBANLOC_DATABASE_URL: postgresql://urbanloc:${DATABASE_PASSWORD:?put it in deploy/.env}@database/urbanloc
  URBANLOC_STORE: s3://urbanloc/blobs
  AWS_ENDPOINT_URL: http://store:8333
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: urbanloc
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?put it in deploy/.env}
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?put it in deploy/.env}

x-node: &node
  image: urbanloc
  platform: linux/amd64 # pycolmap has no wheels for ARM Linux.
  pull_policy: never
  restart: unless-stopped
  shm_size: 1gb
  ulimits:
    nofile: 65536
  environment: *environment
  depends_on:
    head: {condition: service_healthy}

services:
  database:
    build:
      dockerfile_inline: |
        FROM postgres:18-trixie
        RUN apt-get update \
            && apt-get install --yes --no-install-recommends postgresql-18-postgis-3 postgresql-18-pgvector \
            && rm -rf /var/lib/apt/lists/*
    command: [postgres, -c, max_connections=300, -c, shared_buffers=1GB, -c, work_mem=32MB, -c, max_wal_size=4GB, -c, random_page_cost=1.1]
    restart: unless-stopped
    shm_size: 1gb
    ulimits:
      data: 2147483648 # For each process, so that a greedy query fails alone. Shared buffers do not count.
    environment:
      POSTGRES_PASSWORD: ${ADMIN_PASSWORD:?put it in deploy/.env}
      DATABASE_PASSWORD: ${DATABASE_PASSWORD:?put it in deploy/.env}
    ports: ["127.0.0.1:5432:5432"]
    volumes:
      - database:/var/lib/postgresql
      - ./database.sql:/docker-entrypoint-initdb.d/urbanloc.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 5s
      retries: 30

  store:
    image: chrislusf/seaweedfs:4.18
    # Its master, volume and filer ask for no key, so they listen on the container's loopback.
    command: [server, -s3, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0, -master.telemetry=false]
    restart: unless-stopped
    environment:
      AWS_ACCESS_KEY_ID: urbanloc
      AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?put it in deploy/.env}
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]
    healthcheck: # It also makes the bucket.
      test:
        - CMD-SHELL
        - echo s3.bucket.list | weed shell | grep -qw urbanloc || { echo s3.bucket.create -name urbanloc | weed shell; exit 1; }
      start_period: 2m

  head:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    pull_policy: build
    command: [urbanloc, cluster, head, --host, head, --cpus, "0", --gpus, "0"]
    depends_on: {}
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/head/6379"]
      interval: 5s
      retries: 30

  cpu:
    <<: *node
    command: [urbanloc, cluster, join, "head:6379", --cpus, "${CPUS:-4}", --gpus, "0"]

  gpu:
    <<: *node
    profiles: [gpu]
    command: [urbanloc, cluster, join, "head:6379", --cpus, "${GPU_CPUS:-4}"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  service:
    <<: *node
    command: [serve-on-node, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *environment
      RAY_ADDRESS: head:6379
      URBANLOC_API_TOKEN: ${URBANLOC_API_TOKEN:?put it in deploy/.env}
      URBANLOC_ALLOWED_SOURCES: /sources
      MAPILLARY_TOKEN: ${MAPILLARY_TOKEN:-}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["${SOURCES:-./sources}:/sources:ro"]
    stop_grace_period: 60s
    depends_on:
      database: {condition: service_healthy}
      store: {condition: service_healthy}
      head: {condition: service_healthy}
      cpu: {condition: service_started}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz?replicas=false')"]
      start_period: 3m

volumes:
  database:
  store:

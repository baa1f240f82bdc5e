# Nightly re-training on one host: see docs/deployment.md.
# Only the service, the Prefect UI and the S3 port are published, on loopback and behind their secrets.
name: gaborflow

x-hardened: &hardened
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-gaborflow: &gaborflow
  <<: *hardened
  image: gaborflow:0.2.0
  pull_policy: never
  user: "10001"
  networks: [private]

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set S3_ACCESS_KEY}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set S3_SECRET_KEY}

x-s3-client: &s3-client
  <<: *keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_EC2_METADATA_DISABLED: "true"

x-checks: &checks
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

services:
  postgres:
    <<: *hardened
    image: postgres:18
    user: "999"
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to letters and digits}
    volumes: ["postgres:/var/lib/postgresql"]
    networks: [private]
    healthcheck:
      <<: *checks
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, prefect]

  # SeaweedFS opens ports with no authentication beside its S3 port, on the same address. So it listens on the
  # loopback that it shares with this relay, which lets the S3 port alone through.
  s3:
    <<: *hardened
    image: alpine/socat:1.8.0.3
    user: "1000"
    entrypoint: [socat]
    command: ["TCP-LISTEN:8333,bind=0.0.0.0,fork,reuseaddr,nodelay,backlog=1024", "TCP:127.0.0.1:8334,nodelay"]
    networks: [private, published]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck: &s3-check
      <<: *checks
      test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"]

  store:
    <<: *hardened
    image: chrislusf/seaweedfs:4.43 # earlier releases can leave objects out of a listing
    user: "1000"
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.port=9333
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.port=8080
      - -volume.max=0
      - -filer.port=8888
      - -s3
      - -s3.port=8334
      - -s3.port.iceberg=0
    environment: *keys
    volumes: ["s3:/data"]
    network_mode: service:s3
    healthcheck: *s3-check

  bucket:
    <<: *gaborflow
    restart: "no"
    command:
      - python
      - -c
      - "import s3fs; s3 = s3fs.S3FileSystem(); s3.makedirs('gaborflow', True); s3.pipe('gaborflow/faces/.keep', b'')"
    environment: *s3-client
    depends_on:
      store: { condition: service_healthy }

  prefect:
    <<: *gaborflow
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_AUTH:?set PREFECT_AUTH to user:password}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres:5432/prefect
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    networks: [private, published]
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4200/api/health')"]

  scheduler:
    <<: *gaborflow
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8787/health')"]

  worker:
    <<: *gaborflow
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 3GB, --dashboard-address, "127.0.0.1:8790"]
    environment: *s3-client
    deploy: { replicas: 2 }
    depends_on:
      scheduler: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8790/health')"]

  trainer:
    <<: *gaborflow
    command:
      - gaborflow
      - schedule
      - s3://gaborflow/faces
      - --workspace=s3://gaborflow/workspace
      - --scheduler=tcp://scheduler:8786
      - --cron=${CRON:-0 3 * * *}
      - --timezone=${TIMEZONE:-UTC}
      - --stacks=${STACKS:-float32}
    environment:
      <<: *s3-client
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_AUTH}
    depends_on:
      bucket: { condition: service_completed_successfully }
      prefect: { condition: service_healthy }
      scheduler: { condition: service_healthy }
    healthcheck:
      <<: *checks
      interval: 60s
      test: [CMD, gaborflow, models, "--workspace=s3://gaborflow/workspace"]

  service:
    <<: *gaborflow
    command:
      - gaborflow
      - serve
      - --workspace=s3://gaborflow/workspace
      - --scheduler=tcp://scheduler:8786
      - --host=0.0.0.0
      - --port=8000
      - --wait
    environment:
      <<: *s3-client
      GABORFLOW_TOKEN: ${GABORFLOW_TOKEN:?set GABORFLOW_TOKEN}
    networks: [private, published]
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      bucket: { condition: service_completed_successfully }
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]

networks:
  private: { internal: true }
  published: {}

volumes:
  postgres: {}
  s3: {}

# FITSERVE_API_KEY and POSTGRES_PASSWORD come from the environment, and have no default.
x-database: &database
  FITSERVE_DATABASE_URL: postgresql://fitserve@database/fitserve
  # Apart from the URL, so that the password may hold any character.
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}

x-fitserve: &fitserve
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  volumes:
    - data:/data
  depends_on:
    database:
      condition: service_healthy

services:
  api:
    <<: *fitserve
    command: [serve, --host, 0.0.0.0, --no-worker]
    environment:
      <<: *database
      FITSERVE_API_KEY: ${FITSERVE_API_KEY:?set FITSERVE_API_KEY}
    ports:
      - 127.0.0.1:8000:8000

  # It has no port and no name of its own, so `--scale worker=N` runs several.
  worker:
    <<: *fitserve
    command: [worker]
    environment: *database
    # The image's check asks the API, which a worker does not run.
    healthcheck:
      disable: true

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: fitserve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fitserve]
      interval: 5s
      retries: 20

volumes:
  data:
  database:

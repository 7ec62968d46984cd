# APP_DIR=/path/to/app docker compose -f deploy/compose.yml up --build --detach
name: wakeloop

services:
  wakeloop:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    init: true # collects the processes that tools leave behind
    restart: unless-stopped
    stop_grace_period: 40s # the drain takes up to 25 s
    depends_on:
      valkey:
        condition: service_healthy
    env_file:
      - path: ${APP_DIR:?Set APP_DIR to the absolute path of the folder with app.py}/.env
        required: false
    environment:
      WAKELOOP_REDIS_URL: redis://valkey:6379
      WAKELOOP_ARCHIVE: ${WAKELOOP_ARCHIVE:-/data/archive}
      PYTHON_DOTENV_DISABLED: "1" # env_file has passed it on, and only its owner may read it
    ports:
      - 127.0.0.1:8700:8700
    networks: [default, store]
    volumes:
      - ${APP_DIR}:/app:ro
      - data:/data
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    # An app with a workspace needs more: see "Deployment" in docs/workspace.md.
    security_opt: ["no-new-privileges:true"]

  valkey:
    image: valkey/valkey:9
    command:
      - valkey-server
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --aof-load-truncated # see "A torn append-only file" in docs/operating.md
      - "no"
      - --maxmemory
      - ${VALKEY_MAXMEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
      - --save
      - ""
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, "valkey-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      start_period: 120s
    networks: [store] # it has no password, so only the daemon may reach it
    volumes:
      - valkey:/data

networks:
  store:
    internal: true

volumes:
  data:
  valkey:

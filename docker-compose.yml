# docker compose up --build --scale receiver=3
#   live page   http://127.0.0.1:50150
#   Grafana     http://127.0.0.1:3000
# The services speak plain text on Compose's own network. Only loopback reaches it from outside.
name: roadcast

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file  # Podman has this one too
    options: {max-size: 20m, max-file: "5"}

x-roadcast: &roadcast
  <<: *confined
  # The sender builds it for all.
  image: roadcast:cpu
  pull_policy: never
  # As process 1, roadcast would ignore SIGTERM while it starts.
  init: true
  read_only: true
  tmpfs: [/tmp]

x-health: &health
  interval: 15s
  timeout: 10s
  start_period: 3m

services:
  sender:
    <<: *roadcast
    build:
      context: .
      dockerfile: deploy/Dockerfile
      target: cpu
      args:
        DOWNLOADS: ${DOWNLOADS:-1}
    command: sender --listen 0.0.0.0:50051 --http 0.0.0.0:50151 --insecure --link emulated
    environment:
      ROADCAST_SCENARIO: ${ROADCAST_SCENARIO:-cruise}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:50051:50051/udp"]
    healthcheck:
      <<: *health
      test: [CMD, python, /opt/roadcast/probe.py, "127.0.0.1:50051"]

  # No name and no published port, so that it scales. Each replica draws a name of its own.
  receiver:
    <<: *roadcast
    command: receiver --sender sender:50051 --listen 0.0.0.0:50052 --http 0.0.0.0:50152 --insecure
    environment:
      ROADCAST_SCENARIO: ${ROADCAST_SCENARIO:-cruise}
    depends_on: [sender]
    healthcheck:
      <<: *health
      test: [CMD, python, /opt/roadcast/probe.py, "127.0.0.1:50052"]

  camera:
    <<: *roadcast
    command: publish --sender sender:50051 --insecure --loop --quiet
    environment:
      ROADCAST_SOURCE: ${ROADCAST_SOURCE:-/opt/roadcast/downloads/highway-720p.mp4}
      ROADCAST_FPS: ${ROADCAST_FPS:-10}
    depends_on: [sender]

  page:
    <<: *roadcast
    command: page --sender sender:50051 --receiver receiver:50052 --http 0.0.0.0:50150 --insecure --controls
    ports: ["127.0.0.1:50150:50150"]
    depends_on: [sender]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    user: "65534:65534"
    ports: ["127.0.0.1:9090:9090"]
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      # By default any web site that the browser has open could read the metrics.
      - --web.cors.origin=http://127\.0\.0\.1:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  # It has no accounts, and so no password. Everyone is a viewer of the provisioned dashboard.
  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    user: "472"
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/roadcast.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  prometheus:

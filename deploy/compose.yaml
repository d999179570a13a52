# docker compose -f deploy/compose.yaml up --build
name: sensecert

x-service: &service
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    SENSECERT_PIPELINES: roadsign
    SENSECERT_HOST: 0.0.0.0
    SENSECERT_PORT: "50051"
    SENSECERT_METRICS_PORT: "9464"
    SENSECERT_ALLOW_PLAINTEXT: "true" # every port is published on the host's loopback only
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 35s # longer than --drain-timeout
  restart: unless-stopped

services:
  reasoning:
    <<: *service
    command: [serve, --role=reasoning, "--sensors=dns:///sensor:50051"]
    ports: ["127.0.0.1:50051:50051"]
    depends_on: [sensor] # so that it drains before the sensors stop

  sensor:
    <<: *service
    command: [serve, --role=sensor]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment: # anyone on the host may look, and nobody can sign in
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_DISABLE_LOGIN: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sensecert.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

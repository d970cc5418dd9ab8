# A stack for one machine. It has no passwords, so every port stays on loopback. See docs/operations.md.
name: ufaformer

services:
  worker:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: {DEVICE: cpu}
    environment:
      UFAFORMER_MODEL: /models
      UFAFORMER_BOOTSTRAP_SERVERS: kafka:19092
      UFAFORMER_INPUT_TOPIC: posts
      UFAFORMER_REDIS_URL: redis://redis:6379
      UFAFORMER_THREADS: ${THREADS:-2}  # otherwise each replica would take every core
      UFAFORMER_MONITOR_HOST: 0.0.0.0
      UFAFORMER_MONITOR_PORT: 9464
    volumes:
      - {type: bind, source: "${MODEL_FOLDER:-../serving}", target: /models, read_only: true, bind: {create_host_path: false}}
      - cache:/cache
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    stop_grace_period: 50s  # 20 to drain, then time to commit and leave the group
    deploy: {replicas: 2}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9464/ready')"]
      interval: 10s
      start_period: 20m
    depends_on:
      topics: {condition: service_completed_successfully}
      redis: {condition: service_started}

  kafka:
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,STACK://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,STACK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_MESSAGE_MAX_BYTES: 73400320  # 70 MiB: the largest post that the worker reads, with a dead letter's headers
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      start_period: 2m

  topics:
    image: apache/kafka:4.1.1
    command:
      - sh
      - -ec
      - |
        for topic in posts ufaformer-reports ufaformer-dead-letters; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic $$topic --partitions 12
        done
    depends_on:
      kafka: {condition: service_healthy}

  redis:
    image: redis:7.4
    command: [redis-server, --maxmemory, 512mb, --maxmemory-policy, allkeys-lru, --save, ""]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:3000:3000"]
    environment:  # anyone on this machine may look, and there is no account to log in to
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboard.json
    volumes: ["./helm/files/dashboard.json:/etc/grafana/dashboard.json:ro"]
    configs:
      - {source: datasource, target: /etc/grafana/provisioning/datasources/prometheus.yaml}
    restart: unless-stopped

configs:
  datasource:
    content: |
      apiVersion: 1
      datasources:
        - {name: Prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090", isDefault: true}

volumes: {cache: {}, kafka: {}, prometheus: {}}

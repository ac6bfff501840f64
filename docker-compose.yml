# Postgres, Kafka and the relay, for trying out on one machine. Ports are open on loopback only.
# Untested: the file passes `docker compose config`, but has not been run with a container engine.
#
#   docker compose up --build --detach
#   docker compose exec postgres psql -U postgres shop -c "INSERT INTO outbox
#     (aggregatetype, aggregateid, type, payload) VALUES ('order', '42', 'OrderPlaced', '{}')"
#   docker compose exec kafka /opt/kafka/bin/kafka-console-consumer.sh \
#     --bootstrap-server kafka:19092 --topic outbox.event.order --from-beginning
#   docker compose down --volumes
name: cdcrelay

x-relay: &relay
  build: .
  read_only: true
  tmpfs: [/tmp] # A replay keeps its records there until it sends them.
  cap_drop: [ALL]
  environment:
    CDCRELAY_DATABASE_URL: postgres://postgres:postgres@postgres/shop?sslmode=disable
    CDCRELAY_BROKERS: kafka:19092

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: postgres
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      # Over TCP, because the image's first, temporary server listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 60

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${KAFKA_PORT:-9092},INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 3
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 30s
      retries: 12

  init:
    <<: *relay
    command: [init]
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_healthy}

  relay:
    <<: *relay
    command: [run, "--listen=:8080"]
    ports: ["127.0.0.1:${RELAY_PORT:-8080}:8080"]
    restart: unless-stopped
    stop_grace_period: 15s
    depends_on:
      init: {condition: service_completed_successfully}

volumes:
  postgres:
  kafka:

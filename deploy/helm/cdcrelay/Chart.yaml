apiVersion: v2
name: cdcrelay
description: Relays a Postgres outbox to Kafka or RabbitMQ
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"

image: registry.example.com/cdcrelay:v1.0.0
retention: 7d

secrets: [shop-relay, postgres-ca, kafka-relay]
settings:
  database-url: postgres://relay@shop-rw/shop?sslmode=verify-full&sslrootcert=/run/secrets/postgres-ca/ca.crt
  database-password-file: /run/secrets/shop-relay/password
  brokers: [kafka-1:9093, kafka-2:9093]
  kafka-sasl: scram-sha-512
  kafka-username: relay
  kafka-password-file: /run/secrets/kafka-relay/password
  allow-topics: [outbox.event.order, outbox.event.invoice]

init:
  args: [--grant-to, relay]
  secrets: [shop-owner]
  settings:
    database-url: postgres://shop_owner@shop-rw/shop?sslmode=verify-full&sslrootcert=/run/secrets/postgres-ca/ca.crt
    database-password-file: /run/secrets/shop-owner/password

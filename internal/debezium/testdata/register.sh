#!/bin/sh
curl -X PUT -H 'Content-Type: application/json' --data @- "$CONNECT/connectors/outbox/config" <<EOF
{
  "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
  "plugin.name": "pgoutput",
  "database.hostname": "$DB_HOST",
  "database.password": "hunter2",
  "database.dbname": "shop",
  "topic.prefix": "shop",
  "table.include.list": "public.outbox",
  "transforms": "outbox",
  "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
  "transforms.outbox.route.topic.replacement": "\${routedByValue}.events"
}
EOF

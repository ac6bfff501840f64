# Required: the image that you built from the Dockerfile, with its tag or digest.
image: ""
imagePullSecrets: []

# Required: the age at which published rows are deleted, such as 7d. It is also how far back you can replay.
# With none, rows are never deleted and the outbox grows for ever.
retention: ""

# Any of the relay's other settings, by its flag's name. The database is required, and so is either
# brokers, or rabbitmq-url and exchange.
settings:
  on-slot-loss: recover
  # database-url: postgres://relay@db/shop?sslmode=verify-full&sslrootcert=/run/secrets/postgres-ca/ca.crt
  # database-password-file: /run/secrets/shop-relay/password
  # brokers: [kafka-1:9093, kafka-2:9093]
  # rabbitmq-url: amqps://relay@rabbit-1,rabbit-2,rabbit-3/shop
  # rabbitmq-password-file: /run/secrets/rabbitmq-relay/password
  # exchange: events

# The names of existing Secrets. Each key becomes the file /run/secrets/SECRET/KEY.
# It is also at /secrets/KEY, but there one Secret hides another that has the same key.
secrets: []

# Runs "cdcrelay init --no-slot" before each install and upgrade. Switch it off if a migration does that.
init:
  enabled: true
  # Further flags, such as [--grant-to, relay].
  args: []
  # These replace the relay's settings, to connect as the outbox's owner.
  settings: {}
  # Further Secrets, which the relay's own pods never see.
  secrets: []

# One is active, and the others stand by.
replicas: 2

# An existing ServiceAccount, for a cloud's workload identity, and further variables, such as AWS_REGION.
serviceAccountName: ""
env: []

# One event must fit in memory several times over, so raise the limit if rows can be tens of megabytes.
resources:
  requests: {cpu: 100m, memory: 96Mi}
  limits: {memory: 512Mi}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []

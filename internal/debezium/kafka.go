package debezium

import (
	"cmp"
	"regexp"
	"strings"
)

var (
	// jaasOption matches one option of a JAAS line. It takes a quoted value whole, so that no part of a password is read as an option.
	jaasOption     = regexp.MustCompile(`([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]*))`)
	listenerPrefix = regexp.MustCompile(`^\w+://`)
)

// producer returns the scope from which the connector's producer gets an option. It inherits none of the worker's own security.
func (t *translation) producer(name string) scope {
	if override := t.connector.under("producer.override."); override.has(name) {
		return override
	}
	return t.worker.under("producer.")
}

func (t *translation) translateKafka() {
	servers := t.producer("bootstrap.servers")
	if !servers.has("bootstrap.servers") {
		servers = t.worker
	}
	if list := servers.take("bootstrap.servers"); isReference(list) {
		t.remind("Set CDCRELAY_BROKERS to what bootstrap.servers refers to.")
	} else {
		brokers := splitList(list)
		for i, broker := range brokers {
			brokers[i] = listenerPrefix.ReplaceAllString(broker, "")
		}
		t.set("brokers", brokers...)
	}
	protocol := t.producer("security.protocol").choose("security.protocol", "plaintext", "ssl", "sasl_plaintext", "sasl_ssl")
	if strings.HasSuffix(protocol, "ssl") {
		t.translateTLS()
	} else if protocol == "sasl_plaintext" {
		t.set("kafka-tls", "false")
	}
	if strings.HasPrefix(protocol, "sasl") {
		t.translateSASL()
	}
	t.setUnlessEmpty("compression", t.producer("compression.type").get("compression.type", ""))
	required := t.connector.choose("exactly.once.support", "requested", "required") == "required"
	if strings.EqualFold(t.worker.get("exactly.once.source.support", ""), "enabled") || required {
		t.set("delivery", "exactly-once")
	}

	for _, name := range []string{"partitioner.class", "interceptor.classes", "key.serializer", "value.serializer"} {
		for _, class := range splitList(t.producer(name).get(name, "")) {
			if !strings.HasSuffix(class, ".internals.DefaultPartitioner") && !strings.HasSuffix(class, ".ByteArraySerializer") &&
				!strings.HasSuffix(class, ".MonitoringProducerInterceptor") && (!t.isServer || !strings.HasSuffix(class, ".StringSerializer")) {
				t.producer(name).refuse(name, "it is Java code that can change or move records")
			}
		}
	}
	if t.isServer {
		requireUTF8(t.connector.under("producer.override."))
	}
	t.producer("partitioner.ignore.keys").choose("partitioner.ignore.keys", "false")
	const reason = "the relay tunes its own producer"
	t.connector.ignoreRest("producer.override.*", reason)
	t.connector.ignoreRest("producer.*", "Connect takes a connector's producer options only after producer.override.")
	t.worker.ignoreRest("producer.*", reason)
}

func (t *translation) translateTLS() {
	t.switchOn("kafka-tls", true)
	for _, store := range []struct{ prefix, inline, setting, content string }{
		{"ssl.truststore.", "certificates", "kafka-ca-file", "the brokers' CA"},
		{"ssl.keystore.", "key", "kafka-cert-file", "the client's certificate and unencrypted key"},
	} {
		take := func(name string) string { return t.producer(store.prefix + name).take(store.prefix + name) }
		location, storeType, inline := take("location"), take("type"), take(store.inline)
		take("password")
		take("certificate.chain")
		switch {
		case location != "" && !isReference(location) && strings.EqualFold(storeType, "PEM"):
			t.set(store.setting, location)
		case location != "" || inline != "":
			t.remind("Save %s as PEM, and name the file in %s.", store.content, store.setting)
		}
	}
}

func (t *translation) translateSASL() {
	mechanism := strings.ToLower(t.producer("sasl.mechanism").get("sasl.mechanism", "GSSAPI"))
	login := map[string]string{}
	for _, option := range jaasOption.FindAllStringSubmatch(t.producer("sasl.jaas.config").take("sasl.jaas.config"), -1) {
		login[option[1]] = cmp.Or(option[2:]...)
	}
	setOrRemind := func(name, value, what string) {
		if value == "" || isReference(value) {
			t.remind("Set %s to %s.", name, what)
		} else {
			t.set(name, value)
		}
	}
	switch mechanism {
	case "aws_msk_iam":
		t.set("kafka-sasl", "aws-msk-iam")
		return
	case "plain", "scram-sha-256", "scram-sha-512":
		t.set("kafka-sasl", mechanism)
		setOrRemind("kafka-username", login["username"], "the user in sasl.jaas.config")
	case "oauthbearer":
		const endpoint, handler = "sasl.oauthbearer.token.endpoint.url", "sasl.login.callback.handler.class"
		if strings.Contains(t.producer(handler).take(handler), ".msk.") {
			t.set("kafka-sasl", "aws-msk-iam")
			return
		}
		t.set("kafka-sasl", mechanism)
		setOrRemind("kafka-username", cmp.Or(login["clientId"], login["oauth.client.id"]), "the OAuth client id")
		tokenURL := cmp.Or(t.producer(endpoint).take(endpoint), login["oauth.token.endpoint.uri"])
		if strings.ContainsAny(tokenURL, "@?") { // A login or a query can hold a secret.
			tokenURL = ""
		}
		setOrRemind("kafka-oauth-token-url", tokenURL, "the token endpoint")
		t.setUnlessEmpty("kafka-oauth-scopes", cmp.Or(login["scope"], login["oauth.scope"]))
	default:
		t.producer("sasl.mechanism").refuse("sasl.mechanism", "the relay supports PLAIN, SCRAM, OAUTHBEARER and AWS_MSK_IAM, and the default is GSSAPI")
	}
	t.remind("Put Kafka's password or client secret in the variable CDCRELAY_KAFKA_PASSWORD, or in a file named by kafka-password-file.")
}

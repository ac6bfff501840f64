//go:build servers

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestSecuredKafka(t *testing.T) {
	t.Parallel()
	k := startSecuredKafka(t)
	for name, test := range map[string]func(*testing.T){
		"sessions and tokens expire under load":     func(t *testing.T) { k.outlastsSessions(t, 25*time.Second) },
		"each way of connecting delivers":           k.eachWayDelivers,
		"each failure has its message":              k.eachFailureHasItsMessage,
		"an outage is waited out":                   k.outageIsWaitedOut,
		"a standby checks its credentials":          k.standbyChecksCredentials,
		"a wrong advertised address is named":       k.advertisedAddressIsNamed,
		"doctor names logins and ACLs":              k.doctorNamesLoginsAndACLs,
		"doctor and status name a missing topic":    k.doctorAndStatusNameAMissingTopic,
		"a topic is created once the ACL allows it": k.topicIsCreatedOnceAllowed,
		"a password rotates":                        k.passwordRotates,
		"certificates rotate":                       k.certificatesRotate,
		"a denied topic is parked and drains":       k.deniedTopicDrains,
		"documented ACLs do for at-least-once":      k.documentedACLsAtLeastOnce,
		"documented ACLs do for exactly-once":       k.documentedACLsExactlyOnce,
		"no output holds a secret or a row's value": k.outputHoldsNoSecret,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (k securedKafka) at(listener string) string { return "--brokers=" + k.Listener(listener).Addr() }

func (k securedKafka) eachWayDelivers(t *testing.T) {
	r := k.rig(t, "LOGIN")
	grantWrite(r, r.Name, "")
	grantWrite(r, "plain", "")
	ca, client := "--kafka-ca-file="+k.ca.file, k.ca.issue(t, r.Name)
	relaysSome(r, k.at("TLS"), ca).Stop()
	relaysSome(r, k.at("MUTUAL"), ca, "--kafka-cert-file", secretFile(t, client.CertPEM), "--kafka-key-file", secretFile(t, client.KeyPEM)).Stop()
	relaysSome(r, ca, "--kafka-sasl=plain", "--kafka-username=plain", "--kafka-password", plantedSecret).Stop()
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		k.useSCRAM(r, mechanism)
		relaysSome(r).Stop()
	}
	relaysSome(r, k.at("CLEAR"), "--kafka-tls=false", "--kafka-ca-file=").Stop()
}

func (k securedKafka) eachFailureHasItsMessage(t *testing.T) {
	r := k.rig(t, "LOGIN")
	ca, otherCA := "--kafka-ca-file="+k.ca.file, newPrivateCA(t, "other-ca")
	stranger := otherCA.issue(t, "stranger")
	byName := "--brokers=" + strings.Replace(k.Listener("TLS").Addr(), "127.0.0.1", "localhost", 1)
	login := func(mechanism string, flags ...string) []string {
		return append(flags, "--kafka-sasl", mechanism, "--kafka-username=plain", "--kafka-password=wrong-"+plantedSecret)
	}
	refusedAtStart(r, "a wrong user name or password", "--kafka-password", login("plain", ca)...)
	refusedAtStart(r, "a wrong user name or password", "--kafka-password", login("scram-sha-256", ca)...)
	refusedAtStart(r, "does not offer the SASL mechanism plain", "--kafka-sasl", login("plain", k.at("CLEAR"), "--kafka-tls=false")...)
	refusedAtStart(r, "does not use SASL", "remove --kafka-sasl", login("plain", k.at("TLS"), ca)...)
	refusedAtStart(r, "requires a SASL login", "--kafka-sasl", ca)
	refusedAtStart(r, "requires a SASL login", "--kafka-sasl", k.at("CLEAR"))
	refusedAtStart(r, "unknown CA", "--kafka-ca-file", k.at("TLS"), "--kafka-tls")
	refusedAtStart(r, "unknown CA", "--kafka-ca-file", k.at("TLS"), "--kafka-ca-file", otherCA.file)
	refusedAtStart(r, `not for the host name "localhost", but for ["127.0.0.1"]`, "advertised.listeners", byName, ca)
	refusedAtStart(r, "speaks TLS, but the relay speaks plaintext", "set --kafka-tls", k.at("TLS"))
	refusedAtStart(r, "speaks plaintext, but the relay speaks TLS", "--kafka-tls=false", login("scram-sha-256", k.at("CLEAR"))...)
	refusedAtStart(r, "requires a client certificate", "--kafka-cert-file", k.at("MUTUAL"), ca)
	refusedAtStart(r, "rejects the relay's certificate", "truststore",
		k.at("MUTUAL"), ca, "--kafka-cert-file", secretFile(t, stranger.CertPEM+stranger.KeyPEM))
	refusedAtStart(r, "--kafka-password-file cannot be read", "may read",
		ca, "--kafka-sasl=plain", "--kafka-username=plain", "--kafka-password-file", plantedSecret)

	// This broker takes OAUTHBEARER, but knows nothing of IAM.
	useStaticAWS(r, "AKIDEXAMPLE")
	refusedAtStart(r, "rejects the relay's IAM identity", "kafka-cluster:Connect", ca, "--kafka-sasl=AWS_MSK_IAM")

	k.useOAuth(r)
	refusedAtStart(r, "token server rejects the relay's client (invalid_client)", "client id", "--kafka-password=wrong-"+plantedSecret)
	refusedAtStart(r, "rejects the relay's OAuth token", "--kafka-oauth-scopes", "--kafka-oauth-scopes=audit")
	refusedAtStart(r, "does not let the relay produce", "Write")
}

// The link accepts each connection and hangs up, just as a broker does that expects another protocol.
func (k securedKafka) outageIsWaitedOut(t *testing.T) {
	r := k.rig(t, "TLS")
	for target, flag := range map[string]string{k.Addr(): "--kafka-tls=false", k.Listener("TLS").Addr(): "--kafka-ca-file=" + k.ca.file} {
		link, err := stack.StartProxy(target)
		Must(t, err)
		t.Cleanup(link.Close)
		link.Refuse()
		relay := r.StartRelay("--brokers", link.Addr(), flag)
		r.InsertMany(Load{Rows: 5})
		relay.WaitStderr("no Kafka broker answers")
		link.Heal()
		r.Complete()
		relay.Stop()
	}
}

func (k securedKafka) standbyChecksCredentials(t *testing.T) {
	r := k.rig(t, "TLS")
	r.StartRelay("--kafka-ca-file", k.ca.file)
	refusedAtStart(r, "speaks TLS", "--kafka-tls")
}

func (k securedKafka) advertisedAddressIsNamed(t *testing.T) {
	r := k.rig(t, "ASTRAY")
	advertised := k.Listener("ASTRAY")
	address := advertised.Addr()
	advertised.Close()
	r.MustExit(1, []string{"FAIL  brokers", address, "advertised.listeners"}, "doctor", "--brokers", k.BehindListener("ASTRAY"))
	relay := r.StartRelay("--brokers", k.BehindListener("ASTRAY"))
	r.InsertMany(Load{Rows: 1})
	warning := relay.WaitLog("Kafka advertises an address that the relay cannot reach")
	if fix, _ := warning["fix"].(string); warning["address"] != address || !strings.Contains(fix, "advertised.listeners") {
		t.Errorf("got %v", warning)
	}
	relay.Stop()
}

func (k securedKafka) passwordRotates(t *testing.T) {
	r := k.rig(t, "LOGIN")
	k.useSCRAM(r, kadm.ScramSha256)
	grantWrite(r, r.Name, "")
	relay := relaysSome(r)

	k.setPassword(r, kadm.ScramSha256, "new-"+plantedSecret)
	r.AllowDuplicates("the relay may lose its session before it has recorded what it sent")
	// A new session, whose publisher has never been let in, must be as patient as the old one.
	r.Exec(`SELECT pg_terminate_backend($1)`, r.WalsenderPID())
	relay.WaitStderr("a wrong user name or password")
	r.InsertMany(Load{Rows: 20, Keys: 3})
	replaceSecret(t, r.Env["CDCRELAY_KAFKA_PASSWORD_FILE"], "new-"+plantedSecret+"\n")
	r.Complete()

	// This time the open connections meet the change, when they have to log in again.
	k.setPassword(r, kadm.ScramSha256, "newer-"+plantedSecret)
	replaceSecret(t, r.Env["CDCRELAY_KAFKA_PASSWORD_FILE"], "newer-"+plantedSecret)
	for start := time.Now(); time.Since(start) < 11*time.Second; time.Sleep(500 * time.Millisecond) {
		r.InsertMany(Load{Rows: 1})
	}
	r.Complete()
	relay.Stop()
	keepsSecrets(t, relay.Stderr())
}

func (k securedKafka) certificatesRotate(t *testing.T) {
	r := k.rig(t, "ROTATING")
	before, after := k.ca.issue(t, r.Name), k.ca.issue(t, r.Name+"-renewed")
	grantWrite(r, r.Name, "order")
	grantWrite(r, r.Name+"-renewed", "")
	r.CreateTopic("renewed", 1, nil)
	ca, certificate, key := secretFile(t, k.ca.CertPEM), secretFile(t, before.CertPEM), secretFile(t, before.KeyPEM)
	relay := relaysSome(r, "--kafka-ca-file", ca, "--kafka-cert-file", certificate, "--kafka-key-file", key)

	replaceSecret(t, ca, newPrivateCA(t, "next-ca").CertPEM)
	k.Listener("ROTATING").Reset()
	// Only the new certificate may write there.
	r.InsertMany(Load{Rows: 5, AggregateType: "renewed"})
	relay.WaitStderr("unknown CA")
	replaceSecret(t, certificate, after.CertPEM)
	replaceSecret(t, ca, k.ca.CertPEM)
	relay.WaitStderr("private key does not match")
	replaceSecret(t, key, after.KeyPEM)
	r.Complete()
	relay.Stop()
	keepsSecrets(t, relay.Stderr())
}

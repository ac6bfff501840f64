//go:build servers

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// plantedSecret is part of every password in these tests, so that one search finds any of them.
const plantedSecret = "hunter2"

// privateCA is an authority, and the file with its certificate.
type privateCA struct {
	*stack.Identity
	file string
}

func newPrivateCA(t testing.TB, name string) privateCA {
	t.Helper()
	authority, err := stack.NewAuthority(name)
	Must(t, err)
	return privateCA{authority, secretFile(t, authority.CertPEM)}
}

func (ca privateCA) issue(t testing.TB, name string) *stack.Identity {
	t.Helper()
	identity, err := ca.Issue(name)
	Must(t, err)
	return identity
}

func (ca privateCA) serverTLS(t testing.TB) *tls.Config {
	t.Helper()
	identity := ca.issue(t, "server")
	pair, err := tls.X509KeyPair([]byte(identity.CertPEM), []byte(identity.KeyPEM))
	Must(t, err)
	return &tls.Config{Certificates: []tls.Certificate{pair}}
}

func secretFile(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "mounted")
	replaceSecret(t, path, content)
	return path
}

// replaceSecret swaps a file in one step, as Kubernetes does.
func replaceSecret(t testing.TB, path, content string) {
	t.Helper()
	Must(t, os.WriteFile(path+".new", []byte(content), 0o600))
	Must(t, os.Rename(path+".new", path))
}

// securedKafka denies what no ACL allows, creates no topics, and has clients log in again every 10 seconds.
// Its listeners are TLS, MUTUAL, LOGIN (SASL over TLS) and CLEAR (SASL alone), and ROTATING and ASTRAY for tests that break them.
type securedKafka struct {
	*stack.Kafka
	ca privateCA
}

func startSecuredKafka(t testing.TB) securedKafka {
	t.Helper()
	ca := newPrivateCA(t, "kafka-ca")
	broker := ca.issue(t, "broker")
	const modules = "org.apache.kafka.common.security."
	properties := stack.Settings{
		"authorizer.class.name":                  "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                            "User:ANONYMOUS",
		"auto.create.topics.enable":              "false",
		"connections.max.reauth.ms":              "10000",
		"ssl.keystore.type":                      "PEM",
		"ssl.keystore.key":                       broker.KeyPEM,
		"ssl.keystore.certificate.chain":         broker.CertPEM,
		"ssl.truststore.type":                    "PEM",
		"ssl.truststore.certificates":            ca.CertPEM,
		"ssl.principal.mapping.rules":            "RULE:^CN=(.*)$/$1/,DEFAULT",
		"listener.name.mutual.ssl.client.auth":   "required",
		"listener.name.rotating.ssl.client.auth": "required",

		"listener.name.login.sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
		"listener.name.login.plain.sasl.jaas.config":         modules + `plain.PlainLoginModule required user_plain="` + plantedSecret + `";`,
		"listener.name.login.scram-sha-256.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
		"listener.name.login.scram-sha-512.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
		"listener.name.login.oauthbearer.sasl.jaas.config": modules + `oauthbearer.OAuthBearerLoginModule required ` +
			`unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="produce" unsecuredValidatorAllowableClockSkewMs="3000";`,
		"listener.name.clear.sasl.enabled.mechanisms":        "SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.clear.scram-sha-256.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
		"listener.name.clear.scram-sha-512.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
	}
	return securedKafka{ca: ca, Kafka: StartKafka(t, stack.KafkaOptions{Properties: properties, Listeners: map[string]string{
		"TLS": "SSL", "MUTUAL": "SSL", "ROTATING": "SSL", "LOGIN": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT", "ASTRAY": "PLAINTEXT",
	}})}
}

// rig has run init, has the topic of orders, and points at a listener, with no credentials and no rights.
func (k securedKafka) rig(t testing.TB, listener string) *Rig {
	t.Helper()
	return k.rigWith(t, listener, Options{})
}

func (k securedKafka) rigWith(t testing.TB, listener string, options Options) *Rig {
	t.Helper()
	options.Kafka = k.Kafka
	r := New(t, options)
	r.CreateTopic("order", 1, nil)
	r.MustRun("init")
	r.Env["CDCRELAY_BROKERS"] = k.Listener(listener).Addr()
	return r
}

// useSCRAM gives the rig a Kafka user of its own name.
func (k securedKafka) useSCRAM(r *Rig, mechanism kadm.ScramMechanism) {
	r.T.Helper()
	// Neither SASLprep nor trimming may touch it.
	const password = " p\u00a0ä=,ß " + plantedSecret + " "
	k.setPassword(r, mechanism, password)
	maps.Copy(r.Env, map[string]string{
		"CDCRELAY_KAFKA_SASL": mechanism.String(), "CDCRELAY_KAFKA_CA_FILE": k.ca.file,
		"CDCRELAY_KAFKA_USERNAME": r.Name, "CDCRELAY_KAFKA_PASSWORD_FILE": secretFile(r.T, "\uFEFF"+password+"\r\n"),
	})
}

func (k securedKafka) setPassword(r *Rig, mechanism kadm.ScramMechanism, password string) {
	r.T.Helper()
	altered, err := r.Admin.AlterUserSCRAMs(r.T.Context(), nil,
		[]kadm.UpsertSCRAM{{User: r.Name, Mechanism: mechanism, Iterations: 4096, Password: password}})
	Must(r.T, err)
	Must(r.T, altered.Error())
	login := scram.Auth{User: r.Name, Pass: password}.AsSha256Mechanism()
	if mechanism == kadm.ScramSha512 {
		login = scram.Auth{User: r.Name, Pass: password}.AsSha512Mechanism()
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Listener("CLEAR").Addr()), kgo.SASL(login))
	Must(r.T, err)
	defer client.Close()
	Eventually(r.T, "the broker knows the password", func() bool { return client.Ping(r.T.Context()) == nil })
}

// grantACL allows a user the operations on some prefixes, and waits until the broker knows.
func grantACL(r *Rig, user string, acl *kadm.ACLBuilder) {
	r.T.Helper()
	acl.ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:" + user).AllowHosts("*")
	created, err := r.Admin.CreateACLs(r.T.Context(), acl)
	Must(r.T, err)
	for _, result := range created {
		Must(r.T, result.Err)
	}
	Eventually(r.T, "the broker has the ACLs", func() bool {
		described, err := r.Admin.DescribeACLs(r.T.Context(), acl)
		found := 0
		for _, result := range described {
			found += len(result.Described)
		}
		return err == nil && found == len(created)
	})
}

func grantWrite(r *Rig, user, aggregateType string) {
	r.T.Helper()
	grantACL(r, user, kadm.NewACLs().Topics(r.Topic(aggregateType)).Operations(kadm.OpWrite))
}

// useOAuth starts a token server for a client of the rig's name, and returns how many tokens it has issued.
func (k securedKafka) useOAuth(r *Rig) *atomic.Int64 {
	const lifetime = 20
	issued := new(atomic.Int64)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id, secret, _ := request.BasicAuth()
		if id != r.Name || secret != plantedSecret || request.FormValue("grant_type") != "client_credentials" {
			// A careless server, which quotes what it was sent.
			w.WriteHeader(http.StatusUnauthorized)
			_ = json.NewEncoder(w).Encode(map[string]string{"error": "invalid_client", "error_description": secret + request.FormValue("client_secret")})
			return
		}
		encode := base64.RawURLEncoding.EncodeToString
		scopes, _ := json.Marshal(strings.Fields(request.FormValue("scope")))
		claims := fmt.Appendf(nil, `{"sub":%q,"scope":%s,"exp":%d}`, id, scopes, time.Now().Unix()+lifetime)
		issued.Add(1)
		_, _ = fmt.Fprintf(w, `{"access_token":"%s.%s.","token_type":"bearer","expires_in":%d}`,
			encode([]byte(`{"alg":"none"}`)), encode(claims), lifetime)
	}))
	server.TLS = k.ca.serverTLS(r.T)
	server.StartTLS()
	r.T.Cleanup(server.Close)
	maps.Copy(r.Env, map[string]string{
		"CDCRELAY_KAFKA_SASL": "oauthbearer", "CDCRELAY_KAFKA_CA_FILE": k.ca.file,
		"CDCRELAY_KAFKA_USERNAME": r.Name, "CDCRELAY_KAFKA_PASSWORD": plantedSecret,
		"CDCRELAY_KAFKA_OAUTH_TOKEN_URL": server.URL + "/token", "CDCRELAY_KAFKA_OAUTH_SCOPES": "audit, produce",
	})
	return issued
}

// useStaticAWS leaves the SDK nothing to look for but one file, whose path it returns.
func useStaticAWS(r *Rig, keyID string) string {
	path := secretFile(r.T, awsProfile(keyID))
	maps.Copy(r.Env, map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "eu-west-1", "AWS_SHARED_CREDENTIALS_FILE": path, "AWS_CONFIG_FILE": os.DevNull,
	})
	return path
}

func awsProfile(keyID string) string {
	return "[default]\naws_access_key_id=" + keyID + "\naws_secret_access_key=" + plantedSecret + "\naws_session_token=" + plantedSecret + "\n"
}

// relaysSome starts a relay, and returns it once it has delivered some new rows.
func relaysSome(r *Rig, flags ...string) *Process {
	r.T.Helper()
	relay := r.StartRelay(flags...)
	r.InsertMany(Load{Rows: 20, Keys: 3})
	r.Complete()
	return relay
}

// refusedAtStart runs a relay that must exit 1 with this cause and fix, and without a secret.
func refusedAtStart(r *Rig, cause, fix string, flags ...string) {
	r.T.Helper()
	relay := r.Start(append([]string{"run", "--log-level=debug"}, flags...)...)
	result := relay.WaitExit(Patience)
	var last struct{ Msg, Fix string }
	Must(r.T, json.Unmarshal([]byte(LastLines(result.Stderr, 1)), &last))
	if result.Code != 1 || !strings.Contains(last.Msg, cause) || !strings.Contains(last.Fix, fix) {
		r.T.Errorf("%q exited %d with %+v, want 1 with %q and the fix %q", flags, result.Code, last, cause, fix)
	}
	keepsSecrets(r.T, result.Stdout+result.Stderr)
}

// keepsSecrets also looks for the starts of a PEM key, of a JWT and of an AWS token, plain or encoded.
func keepsSecrets(t testing.TB, output string) {
	t.Helper()
	for _, secret := range []string{plantedSecret, "MIGHAgEA", "eyJhbGci", "X-Amz-Signature", "aHR0cHM6Ly9rYWZrYS"} {
		if strings.Contains(output, secret) {
			t.Errorf("%q is in the output:\n%s", secret, output)
		}
	}
}

// outlastsSessions inserts steadily over several of the broker's 10-second sessions, and past a token's expiry.
func (k securedKafka) outlastsSessions(t *testing.T, period time.Duration) {
	withPassword, withToken := k.rig(t, "LOGIN"), k.rig(t, "LOGIN")
	k.useSCRAM(withPassword, kadm.ScramSha512)
	issued := k.useOAuth(withToken)
	rigs := []*Rig{withPassword, withToken}
	var relays []*Process
	for _, r := range rigs {
		grantWrite(r, r.Name, "")
		relays = append(relays, relaysSome(r))
	}
	pace := time.NewTicker(250 * time.Millisecond)
	defer pace.Stop()
	for end := time.Now().Add(period); time.Now().Before(end); <-pace.C {
		for _, r := range rigs {
			r.InsertMany(Load{Rows: 3, Keys: 3})
		}
	}
	for i, r := range rigs {
		r.Complete()
		relays[i].Stop()
		keepsSecrets(t, relays[i].Stderr())
	}
	if issued.Load() < 2 {
		t.Errorf("%d token outlasted its expiry", issued.Load())
	}
}

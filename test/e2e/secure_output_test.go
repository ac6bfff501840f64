//go:build servers

package e2e

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	. "cdcrelay/test/rig"
)

func (k securedKafka) outputHoldsNoSecret(t *testing.T) {
	const payload, key = "planted-payload", "planted-key"
	r := k.rig(t, "LOGIN")
	k.useSCRAM(r, kadm.ScramSha256)
	grantWrite(r, r.Name, "")
	r.CreateTopic("small", 1, map[string]string{"max.message.bytes": "1000"})
	url := strings.Replace(r.Env["CDCRELAY_DATABASE_URL"], "postgres@", "postgres:"+plantedSecret+"@", 1)
	r.Env["CDCRELAY_DATABASE_URL"], r.Env["PGPASSWORD"], r.Env["CDCRELAY_LOG_LEVEL"] = url, plantedSecret, "debug"
	search := func(result Result) {
		t.Helper()
		all := result.Stdout + result.Stderr
		keepsSecrets(t, all)
		// A result may name the key that an operator asks about. A log may not.
		if strings.Contains(all, payload) || strings.Contains(all, hex.EncodeToString([]byte(payload))) || strings.Contains(result.Stderr, key) {
			t.Errorf("a payload or a key is in the output:\n%s", all)
		}
	}

	relay := r.StartRelay()
	published := r.Insert("order", key, `"`+payload+`"`)
	tooLarge := r.Insert("small", key, `"`+strings.Repeat(payload, 200)+`"`)
	r.Insert("bad name!", key, `"`+payload+`"`)
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers) VALUES ('order', $1, 'Tested', $2, $2)`, key, `"`+payload+`"`)
	Eventually(t, "three events are parked", func() bool { return Value[int](r, `SELECT count(*) FROM cdcrelay.dead_letters`) == 3 })
	r.Exec(`SELECT pg_terminate_backend($1)`, r.WalsenderPID())
	relay.WaitLogCount("streaming", 2)
	relay.Stop()
	search(relay.WaitExit(Patience))

	for _, command := range []string{
		"init", "verify --wait=0s", "trace " + published, "dlq list", "dlq show " + tooLarge, "dlq discard --all --dry-run",
		"replay --from=earliest", "recover --dry-run", "teardown --dry-run",
	} {
		for _, form := range []string{"", " --json"} {
			result := r.Run(strings.Fields(command + form)...)
			if result.Code == 2 {
				t.Errorf("%s%s did not run: %s", command, form, result.Stderr)
			}
			search(result)
		}
	}
	search(r.MustRun("run", "--kafka-password", plantedSecret, "--database-url", url, "--help"))

	for _, mistake := range [][]string{
		{url},
		{"--kafka-pasword=" + plantedSecret},
		{"-kafka-password=" + plantedSecret},
		{"--kafka-password=" + plantedSecret},
		{"--kafka-sasl=" + plantedSecret},
		{"--kafka-tls=" + plantedSecret},
		{"--kafka-password-file", secretFile(t, plantedSecret+"\n"+plantedSecret)},
		{"--kafka-ca-file", secretFile(t, plantedSecret)},
		{"--kafka-cert-file", secretFile(t, k.ca.KeyPEM)},
		{"--kafka-oauth-token-url=https://relay:" + plantedSecret + "@127.0.0.1/token"},
		{"--brokers=relay:" + plantedSecret + "@127.0.0.1:9092"},
		{"--database-url=postgres://relay:" + plantedSecret + "%zz@127.0.0.1/shop"},
		{"--database-url", strings.Replace(url, "/"+r.Name, "/absent", 1)},
		{"--database-url=", "--database-url-file", url},
		{"--database-password-file", plantedSecret},
		{"--config", secretFile(t, "kafka-password: ["+plantedSecret)},
	} {
		result := r.Run(append([]string{"run"}, mistake...)...)
		if result.Code == 0 {
			t.Errorf("%q did not fail", mistake)
		}
		search(result)
	}
}

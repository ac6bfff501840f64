//go:build servers

package e2e

import (
	"fmt"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
)

func TestLibpqParametersWorkInEveryForm(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	// The host is an empty socket directory, so only hostaddr can lead to the server.
	nowhere := t.TempDir()
	parameters := strings.Fields(fmt.Sprintf(`host=%s hostaddr=127.0.0.1 port=%d dbname=%s user=postgres connect_timeout=20 client_encoding=auto
		fallback_application_name=by_fallback keepalives=1 keepalives_idle=30 keepalives_interval=10 keepalives_count=3 tcp_user_timeout=60000
		replication=database gssencmode=prefer sslmode=prefer requiressl=0 sslnegotiation=postgres sslcompression=0 sslcertmode=allow sslsni=1
		sslkeylogfile=unused requirepeer=postgres ssl_min_protocol_version=TLSv1.2 ssl_max_protocol_version=TLSv1.3 min_protocol_version=3.0
		max_protocol_version=3.0 krbsrvname=postgres gsslib=gssapi gssdelegation=0 target_session_attrs=read-write load_balance_hosts=random
		channel_binding=prefer require_auth=none options=-cgeqo_effort%%3D5`, nowhere, r.Postgres.Port, r.Name))
	r.MustRun("init", "--database-url", strings.ReplaceAll(strings.Join(parameters, " "), "%3D", "="))
	relaysSome(r, "--database-url", "postgres://?"+strings.Join(parameters, "&"))
	if name := Value[string](r, `SELECT application_name FROM pg_stat_activity WHERE pid = $1`, r.WalsenderPID()); name != "by_fallback" {
		t.Errorf("the relay is called %q", name)
	}

	url := r.Env["CDCRELAY_DATABASE_URL"]
	for parameter, mention := range map[string]string{
		"keepalive=1": "keepalive", "work_mem=much": "work_mem", "shared_buffers=1GB": "shared_buffers", "options=nonsense": "nonsense", "gssencmode=require": "gssencmode",
	} {
		if result := r.MustExit(2, []string{mention}, "run", "--database-url", url+"&"+parameter); strings.Contains(result.Stderr, "older than") {
			t.Errorf("%s: %s", parameter, result.Stderr)
		}
	}
	for _, demand := range []string{"require_auth=scram-sha-256", "channel_binding=require", "sslcertmode=require"} {
		name, _, _ := strings.Cut(demand, "=")
		r.MustExit(1, []string{"the login that " + name + " demands"}, "run", "--database-url", url+"&"+demand)
	}

	r.Env["PGHOSTADDR"] = "127.0.0.1"
	r.MustRun("verify", "--database-url", url+"&host="+nowhere)
}

func (p securedPostgres) hostaddrLeavesTheNameToBeVerified(t *testing.T) {
	r := p.rig(t)
	r.Env["PGPASSWORD"] = plantedSecret
	url := p.url(r, r.Name) + "&hostaddr=127.0.0.1"
	refusedAtStart(r, `not for the host name "localhost"`, "--database-url", "--database-url="+strings.Replace(url, "127.0.0.1", "localhost", 1))
	r.MustExit(2, []string{"sslcrl", "revocation"}, "run", "--database-url", url+"&sslcrl=list.pem")

	relaysSome(r, "--database-url", url+"&ssl_max_protocol_version=TLSv1.2&channel_binding=require")
	if version := Value[string](r, `SELECT version FROM pg_stat_ssl WHERE pid = $1`, r.WalsenderPID()); version != "TLSv1.2" {
		t.Errorf("the relay speaks %s", version)
	}
}

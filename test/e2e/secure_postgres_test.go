//go:build servers

package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// securedPostgres takes only TLS from relays: with a certificate from members of by_certificate, and a password from the others.
type securedPostgres struct {
	*stack.Postgres
	ca privateCA
}

func TestSecuredPostgres(t *testing.T) {
	t.Parallel()
	p := securedPostgres{StartPostgres(t, stack.PostgresOptions{}), newPrivateCA(t, "postgres-ca")}
	server := p.ca.issue(t, "postgres")
	for name, content := range map[string]string{
		"server.crt": server.CertPEM, "server.key": server.KeyPEM, "ca.crt": p.ca.CertPEM,
		"pg_hba.conf": "host all postgres 127.0.0.1/32 trust\nhostssl all +by_certificate 127.0.0.1/32 cert\n" +
			"hostssl all all 127.0.0.1/32 scram-sha-256\n",
	} {
		Must(t, p.WriteFile(name, []byte(content)))
	}
	Must(t, p.Exec("postgres", "CREATE ROLE by_certificate"))
	Must(t, p.Configure(stack.Settings{"ssl": "on", "ssl_ca_file": "ca.crt"}))
	Must(t, p.Reload())

	t.Run("variables and a pgpass file", p.variablesAndPassFile)
	t.Run("a password file rotates", p.passwordFileRotates)
	t.Run("a URL file and a client certificate rotate", p.certificateRotates)
	t.Run("hostaddr leaves the name to be verified", p.hostaddrLeavesTheNameToBeVerified)
	t.Run("each failure has its message", p.eachFailureHasItsMessage)
}

// rig has run init, and has a role of its own name, to which its URL leads with verify-full but no password.
func (p securedPostgres) rig(t *testing.T) *Rig {
	t.Parallel()
	r := New(t, Options{Postgres: p.Postgres})
	r.MustRun("init")
	r.Exec("CREATE ROLE " + r.Name + " SUPERUSER LOGIN PASSWORD '" + plantedSecret + "'")
	r.Env["CDCRELAY_DATABASE_URL"] = p.url(r, r.Name)
	return r
}

func (p securedPostgres) url(r *Rig, role string) string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=verify-full&sslrootcert=%s", role, p.Addr(), r.Name, p.ca.file)
}

func disconnectRole(r *Rig, role string) {
	r.Exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1`, role)
}

func (p securedPostgres) variablesAndPassFile(t *testing.T) {
	r := p.rig(t)
	delete(r.Env, "CDCRELAY_DATABASE_URL")
	passFile := secretFile(t, "elsewhere:*:*:*:wrong\n127.0.0.1:*:*:"+r.Name+":"+plantedSecret+"\n")
	maps.Copy(r.Env, map[string]string{
		"PGHOST": "127.0.0.1", "PGPORT": strconv.Itoa(p.Port), "PGDATABASE": r.Name, "PGUSER": r.Name,
		"PGSSLMODE": "verify-full", "PGSSLROOTCERT": p.ca.file, "PGPASSFILE": passFile,
	})
	relay := relaysSome(r)

	r.Exec("ALTER ROLE " + r.Name + " PASSWORD 'new-" + plantedSecret + "'")
	replaceSecret(t, passFile, "*:*:*:*:new-"+plantedSecret+"\n")
	r.AllowDuplicates("the relay may lose its session before it has recorded what it sent")
	disconnectRole(r, r.Name)
	relay.WaitLogCount("streaming", 2)
	r.InsertMany(Load{Rows: 5})
	r.Complete()
}

func (p securedPostgres) passwordFileRotates(t *testing.T) {
	r := p.rig(t)
	file := secretFile(t, plantedSecret+"\r\n")
	relay := relaysSome(r, "--database-password-file", file)

	r.Exec("ALTER ROLE " + r.Name + " PASSWORD 'new " + plantedSecret + "'")
	r.AllowDuplicates("the relay may lose its session before it has recorded what it sent")
	disconnectRole(r, r.Name)
	relay.WaitStderr("rejected the password")
	r.InsertMany(Load{Rows: 5})
	replaceSecret(t, file, "")
	relay.WaitStderr("--database-password-file is empty")
	replaceSecret(t, file, "new "+plantedSecret)
	r.Complete()
	relay.Stop()
	keepsSecrets(t, relay.Stderr())
}

func certificateRole(r *Rig, suffix string) string {
	r.Exec("CREATE ROLE " + r.Name + suffix + " SUPERUSER LOGIN IN ROLE by_certificate")
	return r.Name + suffix
}

func (p securedPostgres) certificateRotates(t *testing.T) {
	r := p.rig(t)
	oldRole, newRole := certificateRole(r, "_old"), certificateRole(r, "_new")
	before, after := p.ca.issue(t, oldRole), p.ca.issue(t, newRole)
	certificate, key := secretFile(t, before.CertPEM), secretFile(t, before.KeyPEM)
	files := "&sslcert=" + certificate + "&sslkey=" + key + "\n"
	urlFile := secretFile(t, p.url(r, oldRole)+files)
	delete(r.Env, "CDCRELAY_DATABASE_URL")
	relay := relaysSome(r, "--database-url-file", urlFile)

	r.Exec("ALTER ROLE " + oldRole + " NOLOGIN")
	replaceSecret(t, certificate, after.CertPEM)
	r.AllowDuplicates("the relay may lose its session before it has recorded what it sent")
	disconnectRole(r, oldRole)
	relay.WaitStderr("the files that it names")
	r.InsertMany(Load{Rows: 5})
	replaceSecret(t, key, after.KeyPEM)
	replaceSecret(t, urlFile, p.url(r, newRole)+files)
	r.Complete()
	relay.Stop()
	keepsSecrets(t, relay.Stderr())
}

func (p securedPostgres) eachFailureHasItsMessage(t *testing.T) {
	r := p.rig(t)
	r.Env["PGPASSWORD"] = "wrong-" + plantedSecret
	url := func(from, to string) string {
		return "--database-url=" + strings.Replace(p.url(r, r.Name), from, to, 1)
	}
	otherCA, role := newPrivateCA(t, "postgres-ca"), certificateRole(r, "_cert")
	stranger := otherCA.issue(t, role)

	refusedAtStart(r, "rejected the password", "PGPASSWORD")
	refusedAtStart(r, "unknown CA", "sslrootcert", url(p.ca.file, otherCA.file))
	refusedAtStart(r, `not for the host name "localhost"`, "--database-url", url("127.0.0.1", "localhost"))
	refusedAtStart(r, "no encryption", "sslmode=verify-full", url("verify-full", "disable"))
	refusedAtStart(r, "does not offer TLS", "ssl = on", url(p.Addr(), SharedPostgres().Addr()))
	refusedAtStart(r, "requires a valid client certificate", "sslcert", url(r.Name, role))
	refusedAtStart(r, "rejected the client certificate", "ssl_ca_file",
		url(r.Name, role)+"&sslcert="+secretFile(t, stranger.CertPEM)+"&sslkey="+secretFile(t, stranger.KeyPEM))
}

// overhearPassword plays Postgres as far as asking for a password over TLS, as RDS does, and then hangs up.
func overhearPassword(socket net.Conn, config *tls.Config) string {
	defer func() { _ = socket.Close() }()
	if _, err := io.ReadFull(socket, make([]byte, 8)); err != nil {
		return ""
	}
	_, _ = socket.Write([]byte("S"))
	secured := tls.Server(socket, config)
	backend := pgproto3.NewBackend(secured, secured)
	if _, err := backend.ReceiveStartupMessage(); err != nil {
		return ""
	}
	backend.Send(&pgproto3.AuthenticationCleartextPassword{})
	_ = backend.Flush()
	message, _ := backend.Receive()
	if answer, ok := message.(*pgproto3.PasswordMessage); ok {
		return answer.Password
	}
	return ""
}

func TestEachConnectionGetsANewRDSToken(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	profile, ca := useStaticAWS(r, "AKIDBEFORE"), newPrivateCA(t, "rds-ca")
	r.Env["CDCRELAY_DATABASE_AUTH"] = "aws-rds-iam"
	r.MustExit(2, []string{"needs TLS"}, "run")

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	var heard Output
	config := ca.serverTLS(t)
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			_, _ = fmt.Fprintln(&heard, overhearPassword(socket, config))
		}
	}()
	address := listener.Addr().String()
	relay := r.Start("run", "--database-url", "postgres://relay@"+address+"/shop?sslmode=verify-full&sslrootcert="+ca.file)
	Eventually(t, "a token of the first key", func() bool { return strings.Contains(heard.String(), "AKIDBEFORE") })
	replaceSecret(t, profile, awsProfile("AKIDAFTER"))
	Eventually(t, "a token of the second key", func() bool { return strings.Contains(heard.String(), "AKIDAFTER") })
	for _, part := range []string{address, "Action=connect", "DBUser=relay", "%2Feu-west-1%2Frds-db%2F", "X-Amz-Signature="} {
		if !strings.Contains(heard.String(), part) {
			t.Errorf("no %q in the tokens %s", part, heard.String())
		}
	}
	relay.Stop()
	keepsSecrets(t, relay.Stderr())
}

//go:build servers

package e2e

import (
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestRabbitMQOverTLSWithSecretsThatRotate(t *testing.T) {
	t.Parallel()
	r, queues := NewWithRabbitMQ(t)
	link, err := stack.StartProxy(queues.Cluster.Nodes[0].TLSAddr())
	Must(t, err)
	t.Cleanup(link.Close)
	client, err := queues.Cluster.Authority.Issue(r.Name)
	Must(t, err)
	queues.SetUser(r.Name, plantedSecret, "^events$")
	url := func(login string) string { return "amqps://" + login + link.Addr() + "/" + queues.Name }
	r.MustRun("init")

	refused := func(mention string, flags ...string) {
		t.Helper()
		result := r.MustExit(1, []string{mention}, append([]string{"run"}, flags...)...)
		keepsSecrets(t, result.Stdout+result.Stderr)
	}
	r.Env["CDCRELAY_RABBITMQ_URL"] = url(r.Name + ":wrong-" + plantedSecret + "@")
	refused("--rabbitmq-ca-file")
	r.Env["CDCRELAY_RABBITMQ_CA_FILE"] = secretFile(t, queues.Cluster.Authority.CertPEM)
	refused("wants a client certificate")
	r.Env["CDCRELAY_RABBITMQ_CERT_FILE"], r.Env["CDCRELAY_RABBITMQ_KEY_FILE"] = secretFile(t, client.CertPEM), secretFile(t, client.KeyPEM)
	refused("a wrong user name or password")
	doctor := r.MustExit(1, []string{"a wrong user name or password"}, "doctor")
	keepsSecrets(t, doctor.Stdout+doctor.Stderr)

	// Without a user, the certificate is the login.
	delete(r.Env, "CDCRELAY_RABBITMQ_URL")
	relay := r.StartRelay("--rabbitmq-url-file", secretFile(t, url("")+"\n"))
	r.Insert("order", "a", `1`)
	r.WaitPublished(1)
	relay.Stop()

	password := secretFile(t, plantedSecret+"\n")
	r.Env["CDCRELAY_RABBITMQ_URL"], r.Env["CDCRELAY_RABBITMQ_PASSWORD_FILE"] = url(r.Name+"@"), password
	relay = r.StartRelay()
	r.Insert("order", "a", `2`)
	r.WaitPublished(2)
	queues.SetUser(r.Name, "new-"+plantedSecret, "^events$")
	link.Reset()
	r.Insert("order", "a", `3`)
	waitForCause(r, "rabbitmq", event.LoginRefused)
	replaceSecret(t, password, "new-"+plantedSecret)
	r.WaitPublished(3)
	relay.Stop()
	queues.Complete()
	keepsSecrets(t, relay.Stderr())
}

func TestRabbitMQRelayGoesOnThroughTheNextHost(t *testing.T) {
	t.Parallel()
	r, queues := NewWithRabbitMQ(t)
	first := queues.Link
	second, err := stack.StartProxy(queues.Cluster.Addrs()...)
	Must(t, err)
	t.Cleanup(second.Close)
	r.Env["CDCRELAY_RABBITMQ_URL"] = queues.URL(first.Addr() + "," + second.Addr())
	first.Refuse()
	r.MustRun("init")
	r.WantFinding("nodes", inspect.Warning, first.Addr())

	relay := r.StartRelay()
	writer := r.StartSteadyWriter("order", 7)
	writer.WaitFlowing(r)
	first.Heal()
	second.Refuse()
	writer.WaitFlowing(r)
	writer.Stop()
	r.AllowDuplicates("a connection has ended")
	queues.Complete()
	if node, _ := relay.WaitLog("connected to RabbitMQ again")["node"].(string); !strings.Contains(node, first.Addr()) {
		t.Errorf("the relay has gone on through %s, want %s", node, first.Addr())
	}
}

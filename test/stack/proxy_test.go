package stack

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// link is a proxy in front of a listener whose connections the test handles itself.
type link struct {
	*Proxy
	t      *testing.T
	target net.Listener
}

func newLink(t *testing.T) link {
	t.Parallel()
	target, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { target.Close() })
	proxy, err := StartProxy(target.Addr().String())
	must(t, err)
	t.Cleanup(proxy.Close)
	return link{proxy, t, target}
}

func (l link) keep(conn net.Conn, err error) net.Conn {
	l.t.Helper()
	must(l.t, err)
	l.t.Cleanup(func() { conn.Close() })
	return conn
}

func (l link) connect() (client, server net.Conn) {
	l.t.Helper()
	client = l.keep(net.Dial("tcp", l.Addr()))
	server = l.keep(l.target.Accept())
	l.send(client)
	l.expect(server, nil)
	return client, server
}

func (l link) send(from net.Conn) {
	l.t.Helper()
	_, err := from.Write([]byte{1})
	must(l.t, err)
}

var errSilence = os.ErrDeadlineExceeded

// expect reads one byte, and wants the given error.
func (l link) expect(at net.Conn, want error) {
	l.t.Helper()
	limit := time.Minute
	if errors.Is(want, errSilence) {
		limit = 200 * time.Millisecond
	}
	must(l.t, at.SetReadDeadline(time.Now().Add(limit)))
	if _, err := at.Read(make([]byte, 1)); !errors.Is(err, want) {
		l.t.Fatalf("read gave %v, want %v", err, want)
	}
}

func TestHoldKeepsDataAndClosesBackUntilHealed(t *testing.T) {
	l := newLink(t)
	client, server := l.connect()
	l.Hold()
	l.send(client)
	client.Close()
	l.send(l.keep(net.Dial("tcp", l.Addr())))
	l.expect(server, errSilence)
	l.Heal()
	l.expect(server, nil)
	l.expect(server, io.EOF)
	l.expect(l.keep(l.target.Accept()), nil)
}

func TestSilentDropTellsNeitherEndAndSparesNewConnections(t *testing.T) {
	l := newLink(t)
	client, server := l.connect()
	l.DropSilently()
	l.send(server)
	l.expect(client, errSilence)
	client.Close()
	l.expect(server, errSilence)
	l.connect()
}

func TestRefuseResetsConnectionsUntilHealed(t *testing.T) {
	l := newLink(t)
	client, server := l.connect()
	l.Refuse()
	l.expect(client, syscall.ECONNRESET)
	l.expect(server, syscall.ECONNRESET)
	if late, err := net.Dial("tcp", l.Addr()); !errors.Is(err, syscall.ECONNRESET) {
		l.expect(l.keep(late, err), syscall.ECONNRESET)
	}
	l.Heal()
	l.connect()
}

func TestLostResponsesStillDeliverRequests(t *testing.T) {
	l := newLink(t)
	client, server := l.connect()
	l.LoseResponses()
	l.send(client)
	l.expect(server, nil)
	l.send(server)
	l.expect(client, errSilence)
}

func TestDelayLengthensTheRoundTrip(t *testing.T) {
	l := newLink(t)
	client, server := l.connect()
	l.Delay(300 * time.Millisecond)
	start := time.Now()
	l.send(client)
	l.expect(server, nil)
	l.send(server)
	l.expect(client, nil)
	if took := time.Since(start); took < 300*time.Millisecond {
		t.Errorf("the round trip took %s", took)
	}
}

func TestHealDeliversWhatIsCrossingASlowLink(t *testing.T) {
	l := newLink(t)
	client, server := l.connect()
	l.Slow(1)
	_, err := client.Write(make([]byte, 1000))
	must(t, err)
	l.expect(server, errSilence)
	l.Heal()
	l.expect(server, nil)
}

package rawsocket

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"golang.org/x/net/nettest"
)

func pair(t *testing.T) (client, server net.Conn) {
	listener, err := nettest.NewLocalListener("tcp")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if client, err = new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String()); err != nil {
		t.Fatal(err)
	}
	if server, err = listener.Accept(); err != nil {
		t.Fatal(err)
	}
	return client, server
}

func TestWrappedSocketKeepsTheContractOfAConnection(t *testing.T) {
	nettest.TestConn(t, func() (_, _ net.Conn, stop func(), _ error) {
		client, server := pair(t)
		return Wrap(client), Wrap(server), func() { _, _ = client.Close(), server.Close() }, nil
	})
}

func TestResetIsReportedAsTheNetPackageDoes(t *testing.T) {
	client, server := pair(t)
	defer client.Close()
	if err := errors.Join(server.(*net.TCPConn).SetLinger(0), server.Close()); err != nil {
		t.Fatal(err)
	}
	wrapped := Wrap(client)
	if n, err := wrapped.Read(make([]byte, 1)); n != 0 || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the read gives %d, %v", n, err)
	}
	if n, err := wrapped.Write([]byte("x")); n != 0 || !errors.Is(err, syscall.EPIPE) {
		t.Errorf("the write gives %d, %v", n, err)
	}
}

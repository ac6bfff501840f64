package kafka

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/rawsocket"
)

// dialer makes sockets that close when its context ends. It does the TLS handshake itself, as sarama's
// would hide the cause of a failure, and read the certificates only once.
type dialer struct {
	*settings
	ctx context.Context
	// reached is the IP address and port that accepted a socket, once one has.
	reached atomic.Pointer[string]
	// socket is the latest one that sarama was given.
	socket atomic.Pointer[measuredSocket]
}

// measuredSocket notes the size and the time of the last write. sarama writes each request in one piece, and does not tell its size.
type measuredSocket struct {
	net.Conn
	lastWrite, writtenAt atomic.Int64
}

func (s *measuredSocket) Write(data []byte) (int, error) {
	s.lastWrite.Store(int64(len(data)))
	s.writtenAt.Store(time.Now().UnixNano())
	return s.Conn.Write(data)
}

func (d *dialer) Dial(_, address string) (net.Conn, error) {
	socket, err := d.dialBound(d.ctx, address)
	d.noteDial(address, err)
	if err != nil {
		return nil, err
	}
	d.reached.Store(new(socket.RemoteAddr().String()))
	if socket = rawsocket.Wrap(socket); d.Security.TLS {
		if socket, err = d.secure(socket, address); err != nil {
			return nil, err
		}
	}
	measured := &measuredSocket{Conn: socket}
	measured.writtenAt.Store(time.Now().UnixNano())
	d.socket.Store(measured)
	return measured, nil
}

func (d *dialer) secure(socket net.Conn, address string) (net.Conn, error) {
	config, err := d.Security.TLSConfig(hostOf(address))
	if err != nil {
		return nil, credentialError{err}
	}
	secured := tls.Client(socket, config)
	if err := secured.HandshakeContext(d.ctx); err != nil {
		return nil, err
	}
	return secured, nil
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

// Requests, without their length, that any listener can be sent. They hold no credentials.
const (
	// probeID is the correlation id of both requests.
	probeID = "cdcr"
	// Each has an API key, a version, the correlation id and an empty client id. The SASL handshake then names a mechanism
	// that no broker has, and the metadata request names no topics.
	handshakeProbe = "\x00\x11\x00\x01" + probeID + "\x00\x00" + "\x00\x04NONE"
	metadataProbe  = "\x00\x03\x00\x01" + probeID + "\x00\x00" + "\x00\x00\x00\x00"
)

// probe finds out whether a broker that hung up expects another protocol. A load balancer with nothing behind it
// hangs up in the same way, so only an answer counts as evidence.
func (d *dialer) probe(ctx context.Context, address string) *problem.Error {
	ctx, cancel := context.WithTimeout(ctx, d.timing.lookup)
	defer cancel()
	code, err := d.exchange(ctx, address, d.Security.TLS, handshakeProbe)
	if err == nil {
		if code != sarama.ErrUnsupportedSASLMechanism || d.Security.Mechanism != "" {
			return nil
		}
		// A listener that wants a login hangs up every time. One lost connection proves nothing.
		const tries = 8
		for range tries {
			if _, err := d.exchange(ctx, address, d.Security.TLS, metadataProbe); err == nil || ctx.Err() != nil {
				return nil
			}
		}
		return problem.New(problem.Setup, "the broker at %s requires a SASL login", address).
			WithFix("set --kafka-sasl, --kafka-username and --kafka-password-file")
	}
	if found := d.tlsProblem(err, address); found != nil {
		return found
	}
	_, err = d.exchange(ctx, address, !d.Security.TLS, handshakeProbe)
	switch {
	case d.Security.TLS && err == nil:
		return problem.New(problem.Setup, "the broker at %s speaks plaintext, but the relay speaks TLS", address).
			WithFix("give the TLS listener's port in --brokers, or set --kafka-tls=false if the network is trusted")
	case !d.Security.TLS && (err == nil || d.tlsProblem(err, address) != nil):
		return problem.New(problem.Setup, "the broker at %s speaks TLS, but the relay speaks plaintext", address).
			WithFix("set --kafka-tls, and --kafka-ca-file if the CA is private")
	}
	return nil
}

// exchange sends one request on a socket of its own, which closes with ctx, and returns the answer's first field.
func (d *dialer) exchange(ctx context.Context, address string, useTLS bool, request string) (sarama.KError, error) {
	socket, err := d.dialBound(ctx, address)
	if err == nil && useTLS {
		socket, err = d.secure(socket, address)
	}
	if err != nil {
		return 0, err
	}
	// If this fails, the read has the reason.
	_, _ = socket.Write(slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(request))), []byte(request)))
	var answer struct {
		Length int32
		ID     [4]byte
		Code   sarama.KError
	}
	if err := binary.Read(socket, binary.BigEndian, &answer); err != nil {
		return 0, err
	}
	if string(answer.ID[:]) != probeID {
		return 0, io.ErrUnexpectedEOF
	}
	return answer.Code, nil
}

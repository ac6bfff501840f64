package stack

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
)

// StartProcessIDProxy forwards plain connections to Postgres, and gives each client another process id than its
// backend's, as some poolers and managed services do. Closing the listener stops it taking new connections.
func StartProcessIDProxy(target string) (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forwardWithOtherID(client, target)
		}
	}()
	return listener, nil
}

func forwardWithOtherID(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client) // Either side's end is the end of both.
	}()
	for header := make([]byte, 5); header[0] != 'K'; { // BackendKeyData begins with the process id.
		if _, err := io.ReadFull(server, header); err != nil {
			return
		}
		body := make([]byte, binary.BigEndian.Uint32(header[1:])-4)
		if _, err := io.ReadFull(server, body); err != nil {
			return
		}
		if header[0] == 'K' {
			body[0] ^= 0x40
		}
		if _, err := client.Write(slices.Concat(header, body)); err != nil {
			return
		}
	}
	_, _ = io.Copy(client, server)
}

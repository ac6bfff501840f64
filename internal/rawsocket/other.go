//go:build !linux

package rawsocket

import "net"

// Wrap returns conn, because only Linux has a stable interface for raw system calls.
func Wrap(conn net.Conn) net.Conn { return conn }

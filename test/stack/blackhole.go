package stack

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// DropPackets makes a loopback address ignore attempts to connect, as a firewall does, until stop is called. It listens
// there and fills the queue of connections that wait to be accepted, after which Linux drops the packets of any others.
func DropPackets(address netip.AddrPort) (stop func(), err error) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	syscall.CloseOnExec(socket)
	var fillers []net.Conn
	stop = func() {
		for _, filler := range fillers {
			filler.Close()
		}
		_ = syscall.Close(socket) // It cannot fail for a socket that is open.
	}
	if err = syscall.Bind(socket, &syscall.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}); err == nil {
		err = syscall.Listen(socket, 0)
	}
	for err == nil {
		var filler net.Conn
		if filler, err = net.DialTimeout("tcp", address.String(), 500*time.Millisecond); err == nil {
			fillers = append(fillers, filler)
		}
	}
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
		stop()
		return nil, err
	}
	return stop, nil
}

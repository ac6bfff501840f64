package rawsocket

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// largestWrite keeps a raw call short, since the garbage collector has to wait for it.
const largestWrite = 64 << 10

type socket struct {
	net.Conn
	raw syscall.RawConn
}

// Wrap returns a connection that behaves as conn does. That must be a TCP or a Unix socket, beneath any TLS.
func Wrap(conn net.Conn) net.Conn {
	raw, _ := conn.(syscall.Conn).SyscallConn() // fails only for a nil connection
	return &socket{Conn: conn, raw: raw}
}

func (s *socket) Read(into []byte) (int, error) {
	if len(into) == 0 {
		return 0, nil
	}
	var n int
	var errno syscall.Errno
	err := s.raw.Read(func(fd uintptr) (done bool) {
		n, errno = call(syscall.SYS_READ, fd, into)
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil: // The socket is closed or past its deadline, which the net package says in its usual words.
		return s.Conn.Read(into)
	case errno != 0:
		return 0, s.failure("read", errno)
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

// Write makes one raw call, and leaves any rest to the net package.
func (s *socket) Write(data []byte) (n int, err error) {
	var errno syscall.Errno
	if len(data) > 0 && len(data) <= largestWrite {
		_ = s.raw.Write(func(fd uintptr) (done bool) { // If this fails, so does the write below.
			n, errno = call(syscall.SYS_WRITE, fd, data)
			return true
		})
	}
	switch {
	case errno != 0 && errno != syscall.EAGAIN:
		return 0, s.failure("write", errno)
	case n == len(data):
		return n, nil
	}
	rest, err := s.Conn.Write(data[n:])
	return n + rest, err
}

// call cannot be interrupted by a signal, because it never waits.
func call(trap, fd uintptr, buffer []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)))
	return max(0, int(n)), errno
}

func (s *socket) failure(operation string, errno syscall.Errno) error {
	return &net.OpError{Op: operation, Net: s.LocalAddr().Network(), Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: os.NewSyscallError(operation, errno)}
}

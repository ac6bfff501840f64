package libpq

import (
	"cmp"
	"net"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// tcpUserTimeout is Linux's socket option TCP_USER_TIMEOUT. Other systems have none, and there libpq ignores the keyword too.
const tcpUserTimeout = 0x12

// applyTCP applies the keepalive keywords and tcp_user_timeout. One that is missing or 0 keeps Go's default.
func (given parameters) applyTCP(config *pgconn.Config) error {
	var invalid error
	number := func(keyword string, byDefault int) int {
		p := given[keyword]
		if p.value == "" {
			return byDefault
		}
		n, err := strconv.ParseInt(strings.TrimSpace(p.value), 10, 32)
		if err != nil {
			invalid = p.refuse("is not a whole number", "give a number without a unit")
		}
		return int(n)
	}
	seconds := func(keyword string) time.Duration { return time.Duration(max(0, number(keyword, 0))) * time.Second }

	dialer := &net.Dialer{Timeout: config.ConnectTimeout, KeepAliveConfig: net.KeepAliveConfig{
		Enable: number("keepalives", 1) != 0,
		Idle:   seconds("keepalives_idle"), Interval: seconds("keepalives_interval"), Count: max(0, number("keepalives_count", 0)),
	}}
	if !dialer.KeepAliveConfig.Enable {
		dialer.KeepAlive = -1
	}
	if milliseconds := number("tcp_user_timeout", 0); milliseconds > 0 && runtime.GOOS == "linux" {
		dialer.Control = func(network, _ string, socket syscall.RawConn) error {
			if network == "unix" {
				return nil
			}
			var refused error
			err := socket.Control(func(fd uintptr) {
				refused = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, tcpUserTimeout, milliseconds)
			})
			return cmp.Or(err, refused)
		}
	}
	config.DialFunc = dialer.DialContext
	return invalid
}

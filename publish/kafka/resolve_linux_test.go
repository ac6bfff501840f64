package kafka

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// listenWithoutAccepting takes as many connections as the backlog holds. Linux drops the packets of any others.
func listenWithoutAccepting(t *testing.T, address netip.AddrPort, backlog int) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	must(t, err)
	t.Cleanup(func() { _ = syscall.Close(socket) })
	must(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}))
	must(t, syscall.Listen(socket, backlog))
}

func TestEveryAddressOfANameIsTried(t *testing.T) {
	for name, spoil := range map[string]func(*testing.T, netip.AddrPort){
		"refuses": func(*testing.T, netip.AddrPort) {},
		"drops packets": func(t *testing.T, address netip.AddrPort) {
			listenWithoutAccepting(t, address, 0)
			for {
				filler, err := net.DialTimeout("tcp", address.String(), 100*time.Millisecond)
				if err != nil {
					return
				}
				t.Cleanup(func() { _ = filler.Close() })
			}
		},
		"connects and stays silent": func(t *testing.T, address netip.AddrPort) { listenWithoutAccepting(t, address, 100) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFake(t, kfake.SeedTopics(1, orders))
			addresses := []string{"127.0.0.2", "127.0.0.3", f.address().Addr().String()}
			for _, ip := range addresses[:2] {
				spoil(t, netip.AddrPortFrom(netip.MustParseAddr(ip), f.address().Port()))
			}
			d := f.drive(func(o *Options, timing *timing) {
				timing.lookup = time.Second
				o.Brokers = []string{"kafka.test:" + strconv.Itoa(int(f.address().Port()))}
				o.lookUpHost = func(context.Context, string) ([]string, error) { return slices.Clone(addresses), nil }
			})
			d.add(orders, "a", 1)
			d.drain()
			f.wantIDs(orders, "0")
		})
	}
}

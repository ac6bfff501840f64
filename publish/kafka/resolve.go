package kafka

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

// dialStagger is how long one of a name's addresses has to connect before the next is tried beside it, as in RFC 8305.
const dialStagger = 250 * time.Millisecond

// silentAddresses remembers which IP addresses took a connection and then never answered, as a load balancer with nothing
// behind it does. The other addresses of the same name are tried first. The zero value is ready.
type silentAddresses struct {
	// mu guards at. Every goroutine that connects comes here.
	mu sync.Mutex
	at map[string]time.Time
}

func (s *silentAddresses) note(address string) {
	const memory = 10 * time.Minute
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.at == nil {
		s.at = map[string]time.Time{}
	}
	maps.DeleteFunc(s.at, func(_ string, at time.Time) bool { return time.Since(at) > memory })
	s.at[address] = time.Now()
}

// moveLast puts the silent addresses behind the others, with the most recently tried at the end.
func (s *silentAddresses) moveLast(addresses []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.SortStableFunc(addresses, func(a, b string) int { return s.at[a].Compare(s.at[b]) })
}

// dialBound connects to one of the IP addresses of a host:port. The socket closes when ctx ends.
func (s *settings) dialBound(ctx context.Context, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	addresses, err := s.lookUpHost(ctx, cmp.Or(host, "localhost"))
	if err != nil {
		return nil, err
	}
	for i, ip := range addresses {
		addresses[i] = net.JoinHostPort(ip, port)
	}
	s.silentAddresses.moveLast(addresses)
	socket, err := dialFirst(ctx, addresses)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = socket.Close() })
	}
	return socket, err
}

// dialFirst returns the first connection that succeeds, or else the first error. Go's dialer tries the addresses of one
// family in turn, so a few that drop packets would use up all the time.
func dialFirst(ctx context.Context, addresses []string) (socket net.Conn, err error) {
	type attempt struct {
		socket net.Conn
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	attempts := make(chan attempt)
	for running := 0; running > 0 || len(addresses) > 0; {
		var stagger <-chan time.Time
		if len(addresses) > 0 {
			go func(address string) {
				opened, err := new(net.Dialer).DialContext(ctx, "tcp", address)
				attempts <- attempt{opened, err}
			}(addresses[0])
			running, addresses, stagger = running+1, addresses[1:], time.After(dialStagger)
		}
		select {
		case <-stagger:
		case ended := <-attempts:
			running--
			switch {
			case ended.err != nil:
				err = cmp.Or(err, ended.err)
			case socket == nil:
				socket, addresses = ended.socket, nil
				cancel()
			default:
				_ = ended.socket.Close() // It came second.
			}
		}
	}
	if socket != nil {
		return socket, nil
	}
	return nil, err
}

package stack

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"time"
)

// Proxy is a TCP link that can be made to fail. It has one address for each target, and a fault
// applies to all of them. Faults last until Heal. It is safe for concurrent use.
type Proxy struct {
	listeners []*net.TCPListener
	workers   sync.WaitGroup

	mu      sync.Mutex // guards the fields below, and those of every flow
	changed *sync.Cond // wakes held flows
	faults  faults
	flows   map[*flow]struct{}
	healed  chan struct{} // closed, and replaced, by Heal
}

type faults struct {
	hold, refuse, loseResponses bool
	roundTrip                   time.Duration
	// bytesPerSecond limits what all the clients together can send, if it is not zero. The link is busy until busyUntil.
	bytesPerSecond int
	busyUntil      time.Time
	// slowResponses makes the answers share that link.
	slowResponses bool
	// commitSent is closed, and forgotten, at the next Kafka commit.
	commitSent chan struct{}
	// produceSent is closed, and forgotten, at the next Kafka produce request, which also sets hold.
	produceSent chan struct{}
}

// flow is one client's connection and its counterpart at the target.
type flow struct {
	sockets []*net.TCPConn
	dropped bool // nothing passes any more
	deaf    bool // a response was lost, so later ones would make no sense
	reset   bool
}

// StartProxy forwards a new loopback port to each target.
func StartProxy(targets ...string) (*Proxy, error) {
	p := &Proxy{flows: map[*flow]struct{}{}, healed: make(chan struct{})}
	p.changed = sync.NewCond(&p.mu)
	for _, target := range targets {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			p.Close()
			return nil, err
		}
		p.listeners = append(p.listeners, listener)
		p.workers.Go(func() { p.accept(listener, target) })
	}
	return p, nil
}

// Addr lists the addresses to connect to, separated by commas.
func (p *Proxy) Addr() string {
	var addrs []string
	for _, listener := range p.listeners {
		addrs = append(addrs, listener.Addr().String())
	}
	return strings.Join(addrs, ",")
}

// Hold stops traffic, on new connections too, and closes nothing. Heal delivers what was held.
func (p *Proxy) Hold() { p.change(func() { p.faults.hold = true }) }

// HoldAtProduce is a Hold that begins with the next request that brings records to Kafka. The channel is closed then.
// The client has by then made all its checks of Kafka, and is in the middle of its work.
func (p *Proxy) HoldAtProduce() <-chan struct{} {
	sent := make(chan struct{})
	p.change(func() { p.faults.produceSent = sent })
	return sent
}

// LoseResponses delivers requests and discards the answers. A connection that lost one stays deaf.
func (p *Proxy) LoseResponses() { p.change(func() { p.faults.loseResponses = true }) }

// LoseCommitResponse delivers the next request that ends a Kafka transaction, and leaves its connection deaf.
// The channel is closed then.
func (p *Proxy) LoseCommitResponse() <-chan struct{} {
	sent := make(chan struct{})
	p.change(func() { p.faults.commitSent = sent })
	return sent
}

// Delay adds to each round trip, half in each direction.
func (p *Proxy) Delay(roundTrip time.Duration) { p.change(func() { p.faults.roundTrip = roundTrip }) }

// Slow limits the bandwidth towards the targets, which all connections share.
func (p *Proxy) Slow(bytesPerSecond int) {
	p.change(func() { p.faults.bytesPerSecond = bytesPerSecond })
}

// SlowBothWays is Slow for the answers too.
func (p *Proxy) SlowBothWays(bytesPerSecond int) {
	p.change(func() { p.faults.bytesPerSecond, p.faults.slowResponses = bytesPerSecond, true })
}

// Refuse resets the present connections, and each new one as it arrives.
func (p *Proxy) Refuse() {
	p.change(func() { p.faults.refuse = true })
	p.Reset()
}

// Heal ends Hold, HoldAtProduce, LoseResponses, LoseCommitResponse, Delay, Slow and Refuse. What is crossing a slow link arrives at once.
func (p *Proxy) Heal() {
	p.change(func() {
		close(p.healed)
		p.faults, p.healed = faults{}, make(chan struct{})
	})
}

// DropSilently forgets the present connections and tells neither end, as a NAT does. New ones work.
func (p *Proxy) DropSilently() {
	p.change(func() {
		for f := range p.flows {
			f.dropped = true
		}
	})
}

// Reset aborts the present connections at both ends, and discards what they held. New ones work.
func (p *Proxy) Reset() {
	p.change(func() {
		for f := range p.flows {
			f.abort()
		}
	})
}

// Close ends every connection and stops listening.
func (p *Proxy) Close() {
	for _, listener := range p.listeners {
		listener.Close()
	}
	p.Refuse()
	p.workers.Wait()
}

func (p *Proxy) change(apply func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply()
	p.changed.Broadcast()
}

func (f *flow) abort() {
	f.reset = true
	for _, socket := range f.sockets {
		_ = socket.SetLinger(0) // close with RST; fails only if already closed
		socket.Close()
	}
}

func (p *Proxy) accept(listener *net.TCPListener, target string) {
	for {
		client, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		p.workers.Go(func() { p.serve(client, target) })
	}
}

func (p *Proxy) serve(client *net.TCPConn, target string) {
	defer client.Close()
	f := &flow{}
	p.attach(f, client)
	defer p.change(func() { delete(p.flows, f) })
	if !p.passes(f, false) { // a held or refused connection does not reach the target at all
		_, _ = io.Copy(io.Discard, client) // a dropped one stays open until the client gives up
		return
	}
	conn, err := net.Dial("tcp", target)
	if err != nil {
		p.change(f.abort)
		return
	}
	defer conn.Close()
	upstream := conn.(*net.TCPConn)
	p.attach(f, upstream)

	var directions sync.WaitGroup
	directions.Go(func() { p.forward(f, client, upstream, false) })
	directions.Go(func() { p.forward(f, upstream, client, true) })
	directions.Wait()
}

func (p *Proxy) attach(f *flow, socket *net.TCPConn) {
	p.change(func() {
		p.flows[f] = struct{}{}
		f.sockets = append(f.sockets, socket)
		if f.reset || p.faults.refuse {
			f.abort()
		}
	})
}

// passes waits while the link is held, and reports whether the flow's next bytes get through.
func (p *Proxy) passes(f *flow, response bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.faults.hold && !f.reset {
		p.changed.Wait()
	}
	if response && p.faults.loseResponses {
		f.deaf = true
	}
	return !f.reset && !f.dropped && (!response || !f.deaf)
}

type chunk struct {
	data []byte
	due  time.Time
}

// forward copies one direction. Reading runs ahead of writing, so that a delay does not limit throughput.
func (p *Proxy) forward(f *flow, from, to *net.TCPConn, response bool) {
	chunks := make(chan chunk, 64)
	go p.read(from, chunks)
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		if !response && (isProduce(c.data) || isPublish(c.data)) {
			p.noteProduce()
		}
		if !p.passes(f, response) {
			continue
		}
		if wait, healed := p.reserve(len(c.data), response); wait > 0 {
			select {
			case <-time.After(wait):
			case <-healed:
			}
		}
		if !response && isEndTxn(c.data) {
			p.noteCommit(f)
		}
		if _, err := to.Write(c.data); err != nil {
			p.change(f.abort)
		}
	}
	if p.passes(f, false) {
		_ = to.CloseWrite() // the other end may have gone already
	}
}

// reserve books a slow link for some bytes, and returns how long it will be until they have crossed it, unless it is healed first.
func (p *Proxy) reserve(size int, response bool) (wait time.Duration, healed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.faults.bytesPerSecond == 0 || response && !p.faults.slowResponses {
		return 0, nil
	}
	wait = max(0, time.Until(p.faults.busyUntil)) + time.Duration(size)*time.Second/time.Duration(p.faults.bytesPerSecond)
	p.faults.busyUntil = time.Now().Add(wait)
	return wait, p.healed
}

// isEndTxn relies on so small a request arriving in one piece: its length, then its API key.
func isEndTxn(data []byte) bool {
	const apiKey = 26
	return len(data) >= 6 && int(binary.BigEndian.Uint32(data)) == len(data)-4 && binary.BigEndian.Uint16(data[4:]) == apiKey
}

// isProduce recognises the start of a produce request from cdcrelay: its length, the API key 0, a version, a correlation
// id, and then the client id.
func isProduce(data []byte) bool {
	const clientID = "\x00\x08cdcrelay"
	return len(data) >= 12 && binary.BigEndian.Uint16(data[4:]) == 0 && bytes.HasPrefix(data[12:], []byte(clientID))
}

// isPublish recognises the start of an AMQP method frame: its type, a channel, a size, and then basic.publish.
func isPublish(data []byte) bool {
	const methodFrame, basicPublish = 1, "\x00\x3c\x00\x28"
	return len(data) >= 7 && data[0] == methodFrame && bytes.HasPrefix(data[7:], []byte(basicPublish))
}

func (p *Proxy) noteProduce() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.faults.produceSent != nil {
		close(p.faults.produceSent)
		p.faults.produceSent, p.faults.hold = nil, true
	}
}

func (p *Proxy) noteCommit(f *flow) {
	p.change(func() {
		if p.faults.commitSent != nil {
			close(p.faults.commitSent)
			p.faults.commitSent, f.deaf = nil, true
		}
	})
}

func (p *Proxy) read(from *net.TCPConn, chunks chan<- chunk) {
	defer close(chunks)
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		p.mu.Lock()
		delay := p.faults.roundTrip / 2
		p.mu.Unlock()
		chunks <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
	}
}

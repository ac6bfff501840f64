package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	orders   = "orders"
	payments = "payments"
	fakeID   = "cluster-a"
	always   = -1
)

// fake is an in-process Kafka whose network can be made to fail.
type fake struct {
	*kfake.Cluster
	t *testing.T
	// cutReplies is how many of the next replies close their connection instead.
	cutReplies atomic.Int32
	// throttleMillis is the pause that each answer to a produce request asks for.
	throttleMillis atomic.Int32
	// intercept, if set, sees the length of each request before the rest is read. If it returns false, the broker hangs up.
	intercept atomic.Pointer[func(length int) bool]

	mutex   sync.Mutex
	sockets []*socket
	batches []seenBatch
}

// seenBatch is a batch as it arrived, whatever became of it.
type seenBatch struct {
	kmsg.RecordBatch
	topic                       string
	partition                   int32
	acks                        int16
	requestBatches, requestSize int
}

func newFake(t *testing.T, options ...kfake.Opt) *fake {
	t.Helper()
	f := &fake{t: t}
	listen := func(network, address string) (net.Listener, error) {
		inner, err := net.Listen(network, address)
		return listener{inner, f}, err
	}
	defaults := []kfake.Opt{kfake.NumBrokers(1), kfake.ClusterID(fakeID), kfake.ListenFn(listen)}
	var err error
	f.Cluster, err = kfake.NewCluster(append(defaults, options...)...)
	must(t, err)
	t.Cleanup(f.Close)
	f.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		f.observe(request.(*kmsg.ProduceRequest))
		return nil, nil, false
	})
	return f
}

func (f *fake) observe(request *kmsg.ProduceRequest) {
	var batches []seenBatch
	for _, topic := range request.Topics {
		for _, part := range topic.Partitions {
			seen := seenBatch{topic: topic.Topic, partition: part.Partition, acks: request.Acks}
			if err := seen.ReadFrom(slices.Clone(part.Records)); err != nil {
				f.t.Errorf("unreadable batch: %v", err)
			}
			batches = append(batches, seen)
		}
	}
	size := len(request.AppendTo(nil))
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, seen := range batches {
		seen.requestBatches, seen.requestSize = len(batches), size
		f.batches = append(f.batches, seen)
	}
}

func (f *fake) seen() []seenBatch {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Clone(f.batches)
}

// refuse answers the next count requests of a kind with an error, for one topic or, given "", for all.
func (f *fake) refuse(key kmsg.Key, topic string, code *kerr.Error, count int) *kfake.FaultHandle {
	return f.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Topic: topic, Err: code, Count: count})
}

// ignore leaves the next request of a kind undone and unanswered, and tells when it has come.
func (f *fake) ignore(key kmsg.Key) *atomic.Bool {
	var came atomic.Bool
	f.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		came.Store(true)
		return nil, nil, true
	})
	return &came
}

func (f *fake) loseProduceReply() { f.loseReply(kmsg.Produce) }

// loseReply lets the next request of a kind take effect, then cuts a connection in place of the reply.
func (f *fake) loseReply(key kmsg.Key) {
	f.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		f.DropControl()
		f.cutReplies.Add(1)
		return nil, nil, false
	})
}

// showLeaders makes a cluster of one broker describe a topic with these leaders, until the result is called.
func (f *fake) showLeaders(topic string, leaders ...int32) (restore func()) {
	address := f.address()
	described := kmsg.MetadataResponseTopic{Topic: &topic, TopicID: f.TopicInfo(topic).TopicID}
	for id, leader := range leaders {
		described.Partitions = append(described.Partitions,
			kmsg.MetadataResponseTopicPartition{Partition: int32(id), Leader: leader})
	}
	var restored atomic.Bool
	f.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if restored.Load() {
			return nil, nil, false
		}
		f.KeepControl()
		response := request.ResponseKind().(*kmsg.MetadataResponse)
		response.ClusterID = new(fakeID)
		response.Brokers = []kmsg.MetadataResponseBroker{{Host: address.Addr().String(), Port: int32(address.Port())}}
		response.Topics = []kmsg.MetadataResponseTopic{described}
		return response, nil, true
	})
	return func() { restored.Store(true) }
}

// dropSilently makes every open connection lose its replies, as a firewall that has forgotten it does.
func (f *fake) dropSilently() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, s := range f.sockets {
		s.silent.Store(true)
	}
}

// stop closes the connections too, as a broker's exit does.
func (f *fake) stop() {
	f.Close()
	f.resetConnections()
}

func (f *fake) resetConnections() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, s := range f.sockets {
		_ = s.Close()
	}
}

func (f *fake) address() netip.AddrPort { return netip.MustParseAddrPort(f.ListenAddrs()[0]) }

func (f *fake) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(f.ListenAddrs()...))...)
	must(f.t, err)
	return client
}

func (f *fake) grow(topic string, partitions int32) {
	client := f.client()
	defer client.Close()
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: partitions}}
	response, err := request.RequestWith(f.t.Context(), client)
	must(f.t, err)
	must(f.t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
}

// read gives all that a read_committed consumer sees in the topic, through a client that shares no code with the publisher.
func (f *fake) read(topic string) []*kgo.Record {
	f.t.Helper()
	ends := map[int32]int64{}
	for _, part := range f.PartitionInfos(topic) {
		if part.HighWatermark > 0 {
			ends[part.Partition] = part.HighWatermark
		}
	}
	// The marker that ends a transaction can be a partition's last record.
	client := f.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	defer cancel()
	var records []*kgo.Record
	for len(ends) > 0 {
		for _, record := range client.PollFetches(ctx).Records() {
			if !record.Attrs.IsControl() {
				records = append(records, record)
			}
			if record.Offset+1 == ends[record.Partition] {
				delete(ends, record.Partition)
			}
		}
		must(f.t, ctx.Err())
	}
	return records
}

type listener struct {
	net.Listener
	fake *fake
}

func (l listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	s := &socket{Conn: inner, fake: l.fake}
	l.fake.mutex.Lock()
	defer l.fake.mutex.Unlock()
	l.fake.sockets = append(l.fake.sockets, s)
	return s, nil
}

type socket struct {
	net.Conn
	fake   *fake
	silent atomic.Bool
	// unread is the rest of the request that the broker is reading.
	unread io.Reader
	// producing is set if that is a produce request.
	producing atomic.Bool
}

func (s *socket) Read(into []byte) (int, error) {
	if s.unread != nil {
		if n, err := s.unread.Read(into); n > 0 || !errors.Is(err, io.EOF) {
			return n, err
		}
	}
	field := make([]byte, 4)
	if _, err := io.ReadFull(s.Conn, field); err != nil {
		return 0, err
	}
	length := binary.BigEndian.Uint32(field)
	if admits := s.fake.intercept.Load(); admits != nil && !(*admits)(int(length)) {
		_ = s.Close()
		return 0, io.EOF
	}
	key := make([]byte, 2)
	if _, err := io.ReadFull(s.Conn, key); err != nil {
		return 0, err
	}
	s.producing.Store(kmsg.Key(binary.BigEndian.Uint16(key)) == kmsg.Produce)
	s.unread = io.MultiReader(bytes.NewReader(slices.Concat(field, key)), io.LimitReader(s.Conn, int64(length)-2))
	return s.unread.Read(into)
}

func (s *socket) Write(reply []byte) (int, error) {
	if s.silent.Load() {
		return len(reply), nil
	}
	if left := s.fake.cutReplies.Load(); left > 0 && s.fake.cutReplies.CompareAndSwap(left, left-1) {
		_ = s.Close()
	}
	if pause := s.fake.throttleMillis.Load(); pause > 0 && s.producing.Load() {
		binary.BigEndian.PutUint32(reply[len(reply)-4:], uint32(pause)) // It is the answer's last field.
	}
	return s.Conn.Write(reply)
}

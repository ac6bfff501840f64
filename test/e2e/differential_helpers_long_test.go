//go:build servers && long

package e2e

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

const (
	// allowedBehindJava is how much longer than Java's producer the relay may take.
	allowedBehindJava = 10 * time.Second
	// comparedPartitions is the size of each sender's topic, and comparedKeys is enough to reach every partition.
	comparedPartitions, comparedKeys = 4, 24
	// warmUpEvents go out before any fault, so that each sender has its connections and metadata.
	warmUpEvents = comparedKeys
)

// comparison gives the same events at the same moments to Kafka's Java producer and to relays. Each sender has a link
// and a topic of its own on one cluster.
type comparison struct {
	t     *testing.T
	kafka *stack.Kafka
	// senders are the relays' rigs, and last that of the Java producer, which leaves its database empty.
	senders []sender
	java    *Process
	// javaInput takes the events, and javaPadding makes their records as large as the relay's.
	javaInput   io.Writer
	javaPadding int
	// writtenAt is indexed by the number that begins each event's payload.
	writtenAt []time.Time
	// refused counts the events that no sender can deliver. They have no number.
	refused int
}

type sender struct {
	*Rig
	name string
}

// comparisonOptions say who takes part.
type comparisonOptions struct {
	// deliveries has the --delivery of each relay.
	deliveries []string
	// hostsFile replaces the system's for every sender, if it is not "".
	hostsFile string
}

var bothDeliveries = comparisonOptions{deliveries: []string{"at-least-once", "exactly-once"}}

func startComparison(t *testing.T, kafka *stack.Kafka, options comparisonOptions) *comparison {
	c := &comparison{t: t, kafka: kafka}
	for _, name := range append(slices.Clone(options.deliveries), "Java") {
		r := New(t, Options{Kafka: kafka, KafkaLink: true, PlainBinary: true})
		// The brokers' clocks time the arrivals, because a consumer would itself be held up by the faults.
		r.CreateTopic("order", comparedPartitions, map[string]string{"message.timestamp.type": "LogAppendTime"})
		c.senders = append(c.senders, sender{r, name})
	}
	c.startJava(options.hostsFile)
	for _, relay := range c.relays() {
		if options.hostsFile != "" {
			useHostsFile(relay.Rig, options.hostsFile)
		}
		relay.Env["CDCRELAY_DELIVERY"] = relay.name
		relay.MustRun("init")
		relay.StartRelay()
	}
	c.write(warmUpEvents, 100)
	c.awaitAcknowledged()
	c.javaPadding = headerBytes(c.senders[0].Records()[0]) - headerBytes(c.javaSender().Records()[0])
	return c
}

func (c *comparison) relays() []sender   { return c.senders[:len(c.senders)-1] }
func (c *comparison) javaSender() sender { return c.senders[len(c.senders)-1] }

func (c *comparison) startJava(hostsFile string) {
	java := c.javaSender()
	cmd := c.kafka.Java("testdata/ProduceLines.java", java.KafkaLink.Addr(), java.Topic("order"))
	if hostsFile != "" {
		cmd.Args = slices.Insert(cmd.Args, 1, "-Djdk.net.hosts.file="+hostsFile)
	}
	var err error
	c.javaInput, err = cmd.StdinPipe()
	Must(c.t, err)
	c.java = java.StartCommand(cmd)
}

// useHostsFile gives the rig a cdcrelay that differs only in where Go's resolver looks for /etc/hosts.
func useHostsFile(r *Rig, hostsFile string) {
	binary := hostsFile + "-cdcrelay"
	r.Binary = sync.OnceValues(func() (string, error) {
		return binary, stack.BuildRelay(binary, "-ldflags=-X net.hostsFilePath="+hostsFile)
	})
	r.Env["GODEBUG"] = "netdns=go"
}

func headerBytes(record *kgo.Record) (size int) {
	for _, header := range record.Headers {
		size += 2 + len(header.Key) + len(header.Value) // Each of the two has its length before it.
	}
	return size
}

// write gives every sender a number of events with payloads of a size. It may be called from any one goroutine.
func (c *comparison) write(count, size int) {
	var keys, payloads []string
	for range count {
		number := len(c.writtenAt)
		keys = append(keys, fmt.Sprint("key-", number%comparedKeys))
		payloads = append(payloads, fmt.Sprintf(`"%d %s"`, number, strings.Repeat("x", size)))
		c.writtenAt = append(c.writtenAt, time.Now())
	}
	c.handOver("Tested", keys, payloads)
}

// writeRefused gives every sender an event that is too large for the cluster.
func (c *comparison) writeRefused(size int) {
	c.refused++
	c.handOver("Refused", []string{"large"}, []string{strconv.Quote(strings.Repeat("x", size))})
}

func (c *comparison) handOver(eventType string, keys, payloads []string) {
	var handing sync.WaitGroup
	for _, relay := range c.relays() {
		handing.Go(func() {
			_, err := relay.DB.Exec(context.Background(), `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
				SELECT 'order', key, $1, payload::jsonb FROM unnest($2::text[], $3::text[]) given (key, payload)`, eventType, keys, payloads)
			if err != nil {
				c.t.Errorf("inserting events: %v", err)
			}
		})
	}
	var lines []byte
	for i, key := range keys {
		lines = fmt.Appendf(lines, "%d %s %d %s\n", len(c.writtenAt)-len(keys)+i, key, c.javaPadding, payloads[i])
	}
	if _, err := c.javaInput.Write(lines); err != nil {
		c.t.Errorf("giving events to the Java producer: %v", err)
	}
	handing.Wait()
}

// whileWriting keeps events coming from just before a fault until just after it, and waits until all are acknowledged.
func (c *comparison) whileWriting(fault func()) {
	const interval, margin = 100 * time.Millisecond, 2 * time.Second
	ctx, cancel := context.WithCancel(c.t.Context())
	var writing sync.WaitGroup
	stop := func() { cancel(); writing.Wait() }
	defer stop()
	writing.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(interval) {
			c.write(comparedKeys/2, 100)
		}
	})
	time.Sleep(margin)
	fault()
	time.Sleep(margin)
	stop()
	c.awaitAcknowledged()
}

// awaitAcknowledged waits until each sender says that it has dealt with every event so far.
func (c *comparison) awaitAcknowledged() {
	const limit = 5 * time.Minute
	Within(c.t, limit, "the Java producer has an answer for every event", func() bool {
		return !c.java.Running() || strings.Count(c.java.Stdout(), "\n") == len(c.writtenAt)+c.refused
	})
	if _, refusals, _ := strings.Cut(c.java.Stdout(), "refused"); strings.Count(c.java.Stdout(), "sent\n") != len(c.writtenAt) {
		c.t.Fatalf("the Java producer did not send every event: %.500s", refusals)
	}
	for _, relay := range c.relays() {
		Within(c.t, limit, "the "+relay.name+" relay has published every event", func() bool { return relay.Published() == len(c.writtenAt) })
	}
}

// requireRelaysKeptUp checks that each relay delivered everything in order, and was never far behind Java.
func (c *comparison) requireRelaysKeptUp() {
	java := c.delaysOf(c.javaSender())
	c.t.Logf("%-13s %s", "Java", java)
	for _, relay := range c.relays() {
		if relay.name != "exactly-once" {
			relay.AllowDuplicates("a batch whose answer was lost may be split and sent again")
		}
		duplicates := relay.Delivered(relay.OutboxWithout(Column[string](relay.Rig, "SELECT id::text FROM outbox WHERE type = 'Refused'")...))
		ours := c.delaysOf(relay)
		c.t.Logf("%-13s %s; %d duplicates", relay.name, ours, duplicates)
		if ours.first > java.first+allowedBehindJava || ours.longest > java.longest+allowedBehindJava {
			c.t.Errorf("the %s relay is more than %s behind Java", relay.name, allowedBehindJava)
		}
	}
}

// delays are counted from the writing of an event.
type delays struct {
	// first lasts until a broker has appended any event. With a backlog, that is the time that the sender took to resume.
	// It does not wait for a commit, which an exactly-once relay puts off for up to 30 s to keep a database commit whole.
	first time.Duration
	// longest is the most that any event took until a read_committed consumer could read it. Where events keep coming,
	// that is the time that the sender took to resume. With a backlog, it is the time that it took to drain.
	longest time.Duration
}

func (d delays) String() string {
	return fmt.Sprintf("first event after %4.1f s, longest wait %4.1f s", d.first.Seconds(), d.longest.Seconds())
}

func (c *comparison) delaysOf(s sender) delays {
	arrivals := c.arrivalsOf(s)
	var untilAppended, untilReadable []time.Duration
	for number := warmUpEvents; number < len(c.writtenAt); number++ {
		untilAppended = append(untilAppended, arrivals[number].appended.Sub(c.writtenAt[warmUpEvents]))
		untilReadable = append(untilReadable, arrivals[number].readable.Sub(c.writtenAt[number]))
	}
	return delays{first: slices.Min(untilAppended), longest: slices.Max(untilReadable)}
}

// arrival is when a record was appended, and when its transaction was committed. Without one, the two are the same.
type arrival struct{ appended, readable time.Time }

// arrivalsOf reads the arrival of each event's first copy, by the event's number.
func (c *comparison) arrivalsOf(s sender) map[int]arrival {
	client := s.KafkaClient(kgo.ConsumeTopics(s.Topic("order")), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	defer cancel()
	arrivals, uncommitted := map[int]arrival{}, map[int32][]*kgo.Record{}
	for len(arrivals) < len(c.writtenAt) {
		for _, record := range client.PollFetches(ctx).Records() {
			if !record.Attrs.IsControl() {
				uncommitted[record.Partition] = append(uncommitted[record.Partition], record)
				if record.Attrs.IsTransactional() {
					continue
				}
			}
			for _, committed := range uncommitted[record.Partition] {
				digits, _, _ := strings.Cut(string(committed.Value[1:]), " ")
				number, err := strconv.Atoi(digits)
				Must(c.t, err)
				if _, repeated := arrivals[number]; !repeated {
					arrivals[number] = arrival{appended: committed.Timestamp, readable: record.Timestamp}
				}
			}
			delete(uncommitted, record.Partition)
		}
		if ctx.Err() != nil {
			c.t.Fatalf("Kafka has %d of the %d events of %s", len(arrivals), len(c.writtenAt), s.name)
		}
	}
	return arrivals
}

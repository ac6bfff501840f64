package kafka

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
	"golang.org/x/net/proxy"

	"cdcrelay/internal/credentials"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

func init() {
	// sarama would otherwise keep histograms for every topic, which nobody reads.
	metrics.UseNilMetrics = true
}

// Options say how to reach Kafka.
type Options struct {
	// Brokers are the host:port addresses to start from.
	Brokers []string
	// Security is plaintext with no login if left zero.
	Security credentials.Kafka
	// Admitted, if given, is set once a broker has let the relay in. From then on a refused login is retried and no longer
	// stops the relay, because a credential may be in rotation. All the Options of a process should share it.
	Admitted *atomic.Bool
	// Compression is none, gzip, snappy, lz4 or zstd. Empty means none.
	Compression string
	// Log defaults to slog's default logger.
	Log *slog.Logger
	// ClusterID, when set, makes it an error to meet any other cluster. That is checked before anything is sent.
	ClusterID string
	// Audit, when set, turns on warnings about risky topic settings. The topics that it matches are checked at start, and
	// all others when they are first used.
	Audit publish.TopicSet
	// CreateTopics are the rules by which a publisher creates a missing topic.
	CreateTopics TopicRules
	// Transactions, when set, makes delivery exactly-once for read_committed consumers.
	Transactions *Transactions

	// lookUpHost replaces the system's resolver in tests.
	lookUpHost func(ctx context.Context, host string) ([]string, error)
}

// timing holds the timeouts and intervals. They are not constants, so that tests can shorten them.
type timing struct {
	// lookup bounds connecting, and each request other than a produce.
	lookup time.Duration
	// produce is how long a leader may wait for its replicas. read is longer, so that its answer arrives.
	// On a slow link, the wait for a produce request's answer grows from read.
	produce, read time.Duration
	// hangUp is how long a broker gets to hang up on the length of a request that it finds too large, and the least
	// time that it gets to answer a large probe.
	hangUp time.Duration
	// hold is how long something that was learnt from a failure, such as a size limit, is trusted before it is tested again.
	hold time.Duration
	// throttle is the longest pause that a quota may impose without requests shrinking.
	throttle time.Duration
	// longestPause is how long a quota's pause is kept to, before one request finds out whether the quota still stands.
	longestPause time.Duration
	// overtaken is how long a produce request may go unanswered while the link and the broker prove to be quick.
	overtaken time.Duration
	// retry is the first pause after a transient failure. Later ones grow.
	retry time.Duration
	// refresh is how often the topics in use are looked up again.
	refresh time.Duration
	// idle is how long an unused topic or connection is kept. Load balancers drop idle connections after 4 minutes.
	idle time.Duration
	// audit is how long the auditor first waits for more new topics, so that they can share one warning.
	audit time.Duration
	// creation is how long a topic or a broker may be unready without a warning, as every new one is for a moment.
	creation time.Duration
	// transaction is how long a transaction sends before it commits what it has, so that Kafka's timeout cannot undo it.
	transaction time.Duration
	// transactionTimeout is that timeout, unless a slow link needs more. It is how long a dead relay's open transaction can
	// hold up read_committed consumers.
	transactionTimeout time.Duration
	// patience is how long one record's requests must keep breaking, with no proof of a limit, before it is refused.
	patience time.Duration
}

var defaultTiming = timing{
	lookup:      5 * time.Second,
	produce:     8 * time.Second,
	read:        10 * time.Second,
	hangUp:      2 * time.Second,
	hold:        30 * time.Second,
	throttle:    time.Second,
	retry:       50 * time.Millisecond,
	refresh:     20 * time.Second,
	idle:        3 * time.Minute,
	audit:       time.Second,
	creation:    2 * time.Second,
	transaction: 30 * time.Second,
	patience:    30 * time.Second,

	overtaken:          25 * time.Second,
	longestPause:       40 * time.Second,
	transactionTimeout: time.Minute,
}

// Azure Event Hubs may take 20 seconds over a request, whatever timeout the request names.
const (
	eventHubsDomain  = ".servicebus.windows.net"
	eventHubsTimeout = 30 * time.Second
)

// settings are checked Options, which all goroutines share. Only the last three fields change, under their own locks.
type settings struct {
	Options
	timing timing
	codec  sarama.CompressionCodec
	// debug is checked before each debug log call, so that its arguments cost nothing when the level is off.
	debug bool

	token           bearerToken
	unreachable     unreachable
	silentAddresses silentAddresses
}

func (o Options) check(timing timing) (*settings, error) {
	const brokersFix = "set --brokers to host:port addresses, such as kafka-1:9092,kafka-2:9092"
	if len(o.Brokers) == 0 {
		return nil, problem.New(problem.Usage, "no Kafka broker is given").WithFix(brokersFix)
	}
	s := &settings{Options: o, timing: timing}
	s.unreachable.addresses = map[string]*failedAddress{}
	s.Brokers = nil
	for _, address := range o.Brokers {
		address = strings.TrimSpace(address)
		_, port, splitErr := net.SplitHostPort(address)
		if _, portErr := strconv.ParseUint(port, 10, 16); splitErr != nil || portErr != nil {
			return nil, problem.New(problem.Usage, "%q is not a broker's address", address).WithFix(brokersFix)
		}
		s.Brokers = append(s.Brokers, address)
		if strings.HasSuffix(strings.ToLower(hostOf(address)), eventHubsDomain) {
			s.timing.produce, s.timing.read = eventHubsTimeout, eventHubsTimeout+timing.read-timing.produce
		}
	}
	if name := strings.ToLower(strings.TrimSpace(o.Compression)); name != "" {
		if s.codec.UnmarshalText([]byte(name)) != nil {
			return nil, problem.New(problem.Usage, "%q is not a compression codec", o.Compression).
				WithFix("set --compression to none, gzip, snappy, lz4 or zstd")
		}
	}
	if s.lookUpHost == nil {
		s.lookUpHost = net.DefaultResolver.LookupHost
	}
	s.Log = cmp.Or(s.Log, slog.Default())
	s.debug = s.Log.Enabled(context.Background(), slog.LevelDebug)
	return s, nil
}

// saramaConfig configures one connection. Every connection to Kafka is made from it.
func (s *settings) saramaConfig(dialer proxy.Dialer) *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = "cdcrelay"
	config.Version = sarama.V3_8_0_0 // a ceiling: each request is lowered to what the broker speaks
	config.Net.ReadTimeout = s.timing.read
	config.Net.WriteTimeout = s.timing.read
	config.Net.Proxy.Enable = true // sarama's only way to take a dialer
	config.Net.Proxy.Dialer = dialer
	config.Metadata.Full = false
	config.Metadata.RefreshFrequency = 0
	// These bear only on reading the ledger topic.
	config.Metadata.AllowAutoTopicCreation = false
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Return.Errors = true
	config.ChannelBufferSize = 4
	return config
}

package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"cdcrelay/event"
)

// ErrDenied means that Kafka's ACLs do not allow a topic to be described or read.
var ErrDenied = errors.New("the principal may not read the topic")

// Reader looks at what the topics hold. It joins no consumer group and reads no topic's settings, so Logs needs only the
// Describe right, and ReadAt only Read. Its methods block, and are for one goroutine. Each makes a single try, because only
// the caller knows which answers are worth waiting for.
type Reader struct {
	client *metadataClient
	// leaders are the connections to partitions' leaders, by address.
	leaders map[string]*connection
	// fetchBytes is the most that the next fetch asks for.
	fetchBytes int
}

// NewReader returns a Reader, which connects when it is first used. It fails only on bad options.
func NewReader(options Options) (*Reader, error) {
	s, err := options.check(defaultTiming)
	if err != nil {
		return nil, err
	}
	return &Reader{client: newMetadataClient(s), leaders: map[string]*connection{}, fetchBytes: firstFetchBytes}, nil
}

// Close ends the connections.
func (r *Reader) Close() {
	r.client.disconnect()
	for _, leader := range r.leaders {
		leader.close()
	}
	clear(r.leaders)
}

// AskAnotherBroker makes the next call of Logs get its metadata elsewhere, in case this broker's is out of date.
func (r *Reader) AskAnotherBroker() { r.client.rotate() }

// TopicLog is the extent of a topic at one moment.
type TopicLog struct {
	// Missing is set if the cluster has no topic of that name.
	Missing bool
	// Err is why Kafka does not tell.
	Err        error
	Instance   event.TopicInstance
	Partitions []PartitionLog
}

// PartitionLog has the offsets from Start up to, but not including, End. They mean nothing if Err is set.
type PartitionLog struct {
	Start, End int64
	Err        error
	leader     string
}

// Logs describes the topics, and never creates one. It fails only if no broker of the expected cluster answers.
func (r *Reader) Logs(ctx context.Context, topics []string) (map[string]*TopicLog, error) {
	logs := make(map[string]*TopicLog, len(topics))
	if len(topics) == 0 {
		return logs, nil
	}
	response, err := r.client.metadata(ctx, topics, false)
	if err != nil {
		return nil, err
	}
	addresses := map[int32]string{}
	for _, broker := range response.Brokers {
		addresses[broker.ID()] = broker.Addr()
	}
	for _, name := range topics {
		logs[name] = &TopicLog{Err: errNotListed}
	}
	led := map[string][]ledPartition{}
	for _, found := range response.Topics {
		log := &TopicLog{Instance: event.TopicInstance{Cluster: clusterOf(response), ID: event.TopicID(found.Uuid)}}
		logs[found.Name] = log
		if log.Missing = found.Err == sarama.ErrUnknownTopicOrPartition; log.Missing {
			continue
		}
		if log.Err = readError(found.Err); log.Err == nil && len(found.Partitions) == 0 {
			log.Err = errNoLeader
		}
		log.Partitions = make([]PartitionLog, len(found.Partitions))
		for i := range log.Partitions {
			log.Partitions[i].Err = errNoLeader
		}
		for _, part := range found.Partitions {
			if address := addresses[part.Leader]; address != "" && part.ID >= 0 && int(part.ID) < len(log.Partitions) {
				log.Partitions[part.ID] = PartitionLog{leader: address}
				led[address] = append(led[address], ledPartition{found.Name, part.ID, &log.Partitions[part.ID]})
			}
		}
	}
	for address, partitions := range led {
		if err := r.listOffsets(ctx, address, partitions); err != nil {
			for _, part := range partitions {
				part.log.Err = err
			}
		}
	}
	return logs, ctx.Err()
}

type ledPartition struct {
	topic string
	id    int32
	log   *PartitionLog
}

// listOffsets fills in the partitions' starts and ends. A new leader answers with an error for as long as its end could
// still be below its predecessor's, so a clean election never looks like a log that was cut short.
func (r *Reader) listOffsets(ctx context.Context, address string, partitions []ledPartition) error {
	return r.askLeader(ctx, address, func(c *connection) error {
		for _, which := range []int64{sarama.OffsetOldest, sarama.OffsetNewest} {
			request := sarama.NewOffsetRequest(c.version())
			for _, part := range partitions {
				request.AddBlock(part.topic, part.id, which, 1)
			}
			response, err := call(ctx, c, c.broker.GetAvailableOffsets, request)
			if err != nil {
				return err
			}
			for _, part := range partitions {
				switch block := response.GetBlock(part.topic, part.id); {
				case block == nil, block.Err == sarama.ErrNoError && block.Offset < 0:
					part.log.Err = errNoBlock
				case block.Err != sarama.ErrNoError:
					part.log.Err = readError(block.Err)
				case which == sarama.OffsetOldest:
					part.log.Start = block.Offset
				default:
					part.log.End = block.Offset
				}
			}
		}
		return nil
	})
}

// askLeader makes requests of one broker, after checking that no other cluster has taken its address.
func (r *Reader) askLeader(ctx context.Context, address string, request func(*connection) error) (err error) {
	c := r.leaders[address]
	if c == nil {
		if c, err = connect(context.WithoutCancel(ctx), r.client.settings, address); err == nil {
			_, err = c.metadata(ctx, r.client.clusterID, noTopics, false)
		}
	}
	if err == nil {
		r.leaders[address], err = c, request(c)
	}
	if err != nil {
		c.close()
		delete(r.leaders, address)
		return fmt.Errorf("broker %s: %w", address, cmp.Or(ctx.Err(), err))
	}
	return nil
}

func readError(code sarama.KError) error {
	switch code {
	case sarama.ErrNoError:
		return nil
	case sarama.ErrTopicAuthorizationFailed:
		return ErrDenied
	default:
		return code
	}
}

package stack

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Fence cuts the broker off from the controller, and waits until the other brokers take it for dead. It goes on
// answering clients with the metadata that it last knew. The cluster needs KafkaOptions.ControllerLinks.
func (b *Broker) Fence() error {
	b.cluster.proxies[b.controllerLinkName()].Refuse()
	for _, other := range b.cluster.Brokers {
		if other == b {
			continue
		}
		err := other.awaitMetadata(func(metadata *kmsg.MetadataResponse) error {
			if listsAsAlive(b)(metadata) == nil {
				return fmt.Errorf("broker %d has not been fenced", b.ID)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	// A fenced broker that learnt of it would merely be one that is down.
	return b.awaitMetadata(listsAsAlive(b))
}

// Unfence ends a Fence, and waits until the broker has caught up.
func (b *Broker) Unfence() error {
	b.cluster.proxies[b.controllerLinkName()].Heal()
	return b.cluster.AwaitInSync()
}

// AwaitInSync waits until each broker's own metadata shows every broker alive and every replica in sync.
func (k *Kafka) AwaitInSync() error {
	for _, broker := range k.Brokers {
		err := broker.awaitMetadata(func(metadata *kmsg.MetadataResponse) error {
			return errors.Join(listsAsAlive(k.Brokers...)(metadata), showsAllInSync(metadata))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// linkToController gives the controller one more listener for each broker, behind a proxy. One shared listener would not
// do, because the controller tells each broker the address that it advertises, and the broker then uses that.
func (k *Kafka) linkToController() (err error) {
	for _, broker := range k.Brokers {
		name := broker.controllerLinkName()
		if k.controller.ports[name], err = FreePort(); err != nil {
			return err
		}
		proxy, err := StartProxy(loopback(k.controller.ports[name]))
		if err != nil {
			return err
		}
		k.proxies[name] = proxy
	}
	return nil
}

func (b *Broker) controllerLinkName() string { return controllerListener + strconv.Itoa(b.ID) }

// controllerListeners are those of the controller's listeners that the node knows. It connects to the first.
func (b *Broker) controllerListeners() []string {
	names := []string{controllerListener}
	if !b.cluster.options.ControllerLinks {
		return names
	}
	if b.servesClients() {
		return []string{b.controllerLinkName()}
	}
	for _, broker := range b.cluster.Brokers {
		names = append(names, broker.controllerLinkName())
	}
	return names
}

// awaitMetadata waits until the broker's own metadata passes a check.
func (b *Broker) awaitMetadata(check func(*kmsg.MetadataResponse) error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()))
	if err != nil {
		return err
	}
	defer client.Close()
	return b.await(fmt.Sprintf("Kafka broker %d", b.ID), func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		return check(metadata)
	})
}

func listsAsAlive(brokers ...*Broker) func(*kmsg.MetadataResponse) error {
	return func(metadata *kmsg.MetadataResponse) error {
		for _, broker := range brokers {
			if !slices.ContainsFunc(metadata.Brokers, func(alive kmsg.MetadataResponseBroker) bool { return int(alive.NodeID) == broker.ID }) {
				return fmt.Errorf("broker %d has not joined", broker.ID)
			}
		}
		return nil
	}
}

func showsAllInSync(metadata *kmsg.MetadataResponse) error {
	for _, topic := range metadata.Topics {
		for _, partition := range topic.Partitions {
			if len(partition.ISR) < len(partition.Replicas) {
				return fmt.Errorf("partition %d of %s has a replica that is behind", partition.Partition, *topic.Topic)
			}
		}
	}
	return nil
}

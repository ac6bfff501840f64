package kafka

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/IBM/sarama"
)

const autoCreateTopics = "auto.create.topics.enable"

// BrokerInfo is a broker that the cluster advertises, and how it answered at that address.
type BrokerInfo struct {
	Address string
	// Err is nil if it let the relay in. It is a *problem.Error where the cause is known.
	Err error
	// CreatesTopics is nil when the broker does not tell, as without the right to describe configs.
	CreatesTopics *bool
}

// Brokers tries every advertised broker at once.
func (c *Cluster) Brokers(ctx context.Context) ([]BrokerInfo, error) {
	response, err := c.client.metadata(ctx, noTopics, false)
	if err != nil {
		return nil, err
	}
	infos := make([]BrokerInfo, len(response.Brokers))
	var trying sync.WaitGroup
	for i, broker := range response.Brokers {
		trying.Go(func() {
			alone := newMetadataClient(c.client.settings)
			alone.clusterID = c.ID()
			defer alone.disconnect()
			infos[i] = BrokerInfo{Address: broker.Addr(), Err: alone.open(ctx, broker.Addr())}
			if infos[i].Err == nil {
				infos[i].CreatesTopics = createsTopics(ctx, alone.current, broker.ID())
			} else if found := alone.setupProblem(infos[i].Err); found != nil {
				infos[i].Err = found
			}
		})
	}
	trying.Wait()
	slices.SortFunc(infos, func(a, b BrokerInfo) int { return strings.Compare(a.Address, b.Address) })
	return infos, nil
}

func createsTopics(ctx context.Context, conn *connection, id int32) *bool {
	response, err := call(ctx, conn, conn.broker.DescribeConfigs, &sarama.DescribeConfigsRequest{
		Version: 2,
		Resources: []*sarama.ConfigResource{
			{Type: sarama.BrokerResource, Name: strconv.Itoa(int(id)), ConfigNames: []string{autoCreateTopics}},
		},
	})
	if err != nil || len(response.Resources) == 0 || len(response.Resources[0].Configs) == 0 {
		return nil
	}
	return new(response.Resources[0].Configs[0].Value == "true")
}

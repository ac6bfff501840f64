package stack

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
)

// SetProducerQuota limits the bytes a second that each broker takes from the clients with an id. Zero lifts the limit.
func SetProducerQuota(ctx context.Context, admin *kadm.Client, clientID string, bytesPerSecond int) error {
	altered, err := admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: float64(bytesPerSecond), Remove: bytesPerSecond == 0}},
	}})
	if err != nil {
		return err
	}
	return altered[0].Err
}

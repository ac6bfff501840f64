package inspect

import (
	"context"
	"fmt"
	"strings"

	"cdcrelay/internal/database"
)

func (d *doctor) checkConnections(ctx context.Context) (string, error) {
	limits, err := database.ConnectionLimits(ctx, d.db)
	needed := database.PeakConnections(d.cfg)
	for _, limit := range limits {
		if limit.Limit < needed {
			d.note(Failure, fmt.Sprintf("the %s %s is limited to %d connections, and an active relay needs up to %d", strings.ToLower(limit.On), limit.Name, limit.Limit, needed),
				fmt.Sprintf("leave room for a standby and a command too: ALTER %s %s CONNECTION LIMIT %d;", limit.On, limit.Name, database.AdvisedConnectionLimit))
		}
	}
	return fmt.Sprintf("no limit on the role or the database is below the %d connections that a relay may need", needed), err
}

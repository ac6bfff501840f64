// Package timescale lets the end-to-end tests build a relay whose long timeouts are shorter, so that
// they need not wait them out. It is no setting: only the linker can change the scale.
package timescale

import (
	"strconv"
	"time"
)

// divisor is empty in every build but the tests', which set it with -ldflags -X.
var divisor string

// Of returns the timeout unchanged, or a fraction of it in a build for tests.
func Of(timeout time.Duration) time.Duration {
	n, _ := strconv.Atoi(divisor)
	return timeout / time.Duration(max(n, 1))
}

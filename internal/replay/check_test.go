package replay

import (
	"strings"
	"testing"
)

func TestDestinationsThatCouldBuryNewValuesNeedForce(t *testing.T) {
	risks := []string{"orders is compacted"}
	if err := acceptRisks(nil, Options{}); err != nil {
		t.Errorf("without a risk: %v", err)
	}
	if plain, forced := acceptRisks(risks, Options{}), acceptRisks(risks, Options{Force: true}); plain == nil || forced != nil {
		t.Errorf("got %v, and with force %v", plain, forced)
	}
	if err := acceptRisks(risks, Options{OnlyMissing: true}); err == nil || strings.Contains(err.Error(), "--into") {
		t.Errorf("--only-missing must be refused, and not advised a flag that it refuses: %v", err)
	}
}

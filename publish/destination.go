package publish

import (
	"context"
	"log/slog"
	"strings"
)

// Destination is the broker that the settings have chosen. Commands reach it only through this interface, so they need not
// know which kind it is. Making one connects to nothing.
type Destination interface {
	Traits() Traits
	// Open returns a publisher, which connects in the background. It fails only on bad settings.
	Open(access Access) (Publisher, error)
	// Dial connects to the first broker that answers, trying each once. An error that is not a *problem.Error means that
	// none did.
	Dial(ctx context.Context, access Access) (Cluster, error)
}

// Traits are what the rest of the relay may know about a kind of destination.
type Traits struct {
	// Name is the product's, for messages. Setting is the flag that holds its addresses.
	Name, Setting string
	// Offsets is set if a published record has a Location, at which it can be read back.
	Offsets bool
	// Transactions is set if Open can give a Transactional publisher.
	Transactions bool
}

// Label is the destination's word in `status`, `doctor` and the metrics.
func (t Traits) Label() string { return strings.ToLower(t.Name) }

// Access says on which terms a command reaches the destination.
type Access struct {
	Log *slog.Logger
	// ClusterID, when set, makes it an error to meet any other cluster. That is checked before anything is sent.
	ClusterID string
	// StrictLogin makes a refused login a problem even if the process has been let in before. Otherwise it is then
	// retried, because a credential may be in rotation.
	StrictLogin bool
	// Audit, when set, turns on warnings about the settings of these topics, where the destination tells them.
	Audit TopicSet
	// TransactionsID, when set, asks Open for a Transactional publisher. The settings allow that only where there is one.
	TransactionsID string
}

// TopicSet tells which topics belong to it.
type TopicSet interface {
	MatchString(topic string) bool
}

// Cluster is a command's connection to a destination. Its methods block, change nothing, and are for one goroutine.
type Cluster interface {
	// ID is what Publisher.ClusterID gives for the same cluster.
	ID() string
	// CheckReplay finds out whether old events may be sent to these topics. An *event.Fault as the error means that one of
	// them takes none. Each of the risks names a topic in which an old value could replace a newer one for good.
	// diverted says that the relay itself does not write to these topics.
	CheckReplay(ctx context.Context, topics []string, diverted bool) (risks []string, err error)
	// Examine makes the checks of `doctor` that concern the destination.
	Examine(ctx context.Context, workload Workload, examiner Examiner)
	Close()
}

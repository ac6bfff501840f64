package event

// WaitCause names the reason why delivery waits. `status` prints it, and it is a label in the metrics.
type WaitCause string

// The causes of a wait for the broker.
const (
	NoAnswer          WaitCause = "no_answer"
	Unreachable       WaitCause = "unreachable"
	AdvertisedAddress WaitCause = "advertised_address"
	LoginRefused      WaitCause = "login_refused"
	StaleMetadata     WaitCause = "stale_metadata"
	NoLeader          WaitCause = "no_leader"
	TooFewReplicas    WaitCause = "too_few_replicas"
	Quota             WaitCause = "quota"
	SlowLink          WaitCause = "slow_link"
	RequestLimit      WaitCause = "request_limit"
	HangUps           WaitCause = "hang_ups"
	TransactionFails  WaitCause = "transaction_fails"
	BrokerError       WaitCause = "broker_error"
	QueueFull         WaitCause = "queue_full"
	Alarm             WaitCause = "alarm"
)

// The causes of a wait for the ledger.
const (
	LedgerSlow         WaitCause = "ledger_slow"
	LedgerLocked       WaitCause = "ledger_locked"
	LedgerFull         WaitCause = "ledger_full"
	LedgerDenied       WaitCause = "ledger_denied"
	LedgerReadOnly     WaitCause = "ledger_read_only"
	LedgerDisconnected WaitCause = "ledger_disconnected"
	LedgerError        WaitCause = "ledger_error"
)

// The causes of a wait for the schema registry.
const (
	RegistryUnreachable WaitCause = "registry_unreachable"
	RegistrySlow        WaitCause = "registry_slow"
	RegistryRateLimited WaitCause = "registry_rate_limited"
	RegistryDenied      WaitCause = "registry_denied"
	RegistryError       WaitCause = "registry_error"
)

// The other causes. A wait for a topic or a subject has the Cause with which its events would be parked.
const (
	ParkingFull   WaitCause = "parking_full"
	StandbyBehind WaitCause = "standby_behind"
	// OpenTransaction keeps a recovery from making its slot.
	OpenTransaction WaitCause = "open_transaction"
)

// Obstacle is what holds delivery up, in the words that the log, `status` and `doctor` all show.
// Its texts never hold a payload, a key or a secret.
type Obstacle struct {
	Cause       WaitCause
	Detail, Fix string
}

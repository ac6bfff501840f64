package credentials

// Mechanism is a way to log in to Kafka, as --kafka-sasl spells it. Empty means none.
type Mechanism string

// The mechanisms.
const (
	Plain       Mechanism = "plain"
	SCRAM256    Mechanism = "scram-sha-256"
	SCRAM512    Mechanism = "scram-sha-512"
	OAuthBearer Mechanism = "oauthbearer"
	MSKIAM      Mechanism = "aws-msk-iam"
)

// Kafka holds the TLS and login settings for the brokers. The zero value is plaintext with no login.
type Kafka struct {
	TLS bool
	TLSFiles

	Mechanism Mechanism
	// With OAuthBearer, these are the client's id and secret.
	Username, Password string
	PasswordFile       File
	TokenURL           string
	Scopes             []string
}

// CurrentPassword returns the password that was given, or what its file holds now.
func (k Kafka) CurrentPassword() (string, error) {
	if k.PasswordFile.IsSet() {
		return k.PasswordFile.Secret()
	}
	return k.Password, nil
}

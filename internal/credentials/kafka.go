package credentials

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"

	"cdcrelay/internal/problem"
)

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
	// CA replaces the system's roots. Without Key, the key is in the file of Certificate.
	CA, Certificate, Key File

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

// TLSConfig returns the TLS settings for the broker on host, from what the files hold now.
func (k Kafka) TLSConfig(host string) (*tls.Config, error) {
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if k.CA.IsSet() {
		config.RootCAs = x509.NewCertPool()
		if err := k.addCA(config.RootCAs); err != nil {
			return nil, err
		}
	}
	if k.Certificate.IsSet() {
		pair, err := k.keyPair()
		if err != nil {
			return nil, err
		}
		// Go would withhold a certificate whose issuer the broker does not list, and so hide why it is refused.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config, nil
}

func (k Kafka) addCA(pool *x509.CertPool) error {
	content, err := k.CA.read()
	if err == nil && !pool.AppendCertsFromPEM(content) {
		return problem.New(problem.Setup, "the file of --%s holds no PEM certificate", k.CA.Setting).
			WithFix("export the CA as PEM; from a Java truststore: keytool -list -rfc -keystore <truststore>")
	}
	return err
}

func (k Kafka) keyPair() (tls.Certificate, error) {
	certificate, err := k.Certificate.read()
	key := certificate
	if err == nil && k.Key.IsSet() {
		key, err = k.Key.read()
	}
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	switch {
	case err == nil:
		return pair, nil
	case bytes.Contains(key, []byte("ENCRYPTED")):
		return pair, problem.New(problem.Setup, "the key of the Kafka client certificate is encrypted").
			WithFix("decrypt it into a file that only the relay may read: openssl pkey -in <key> -out <new key>")
	}
	return pair, problem.New(problem.Setup, "the Kafka client certificate cannot be used (%v)", err).
		WithFix("give a PEM certificate in --kafka-cert-file, and its PEM key in --kafka-key-file")
}

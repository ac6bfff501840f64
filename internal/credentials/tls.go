package credentials

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"strings"

	"cdcrelay/internal/problem"
)

// TLSFiles are a client's PEM files. CA replaces the system's roots. Without Key, the key is in the file of Certificate.
type TLSFiles struct {
	CA, Certificate, Key File
}

// IsSet reports whether any of the files was given.
func (f TLSFiles) IsSet() bool { return f != TLSFiles{} }

// TLSConfig returns the TLS settings for the server on host, from what the files hold now.
func (f TLSFiles) TLSConfig(host string) (*tls.Config, error) {
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if f.CA.IsSet() {
		config.RootCAs = x509.NewCertPool()
		if err := f.addCA(config.RootCAs); err != nil {
			return nil, err
		}
	}
	if f.Certificate.IsSet() {
		pair, err := f.keyPair()
		if err != nil {
			return nil, err
		}
		// Go would withhold a certificate whose issuer the server does not list, and so hide why it is refused.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config, nil
}

func (f TLSFiles) addCA(pool *x509.CertPool) error {
	content, err := f.CA.read()
	if err == nil && !pool.AppendCertsFromPEM(content) {
		return problem.New(problem.Setup, "the file of --%s holds no PEM certificate", f.CA.Setting).
			WithFix("export the CA as PEM; from a Java truststore: keytool -list -rfc -keystore <truststore>")
	}
	return err
}

func (f TLSFiles) keyPair() (tls.Certificate, error) {
	certificate, err := f.Certificate.read()
	key := certificate
	if err == nil && f.Key.IsSet() {
		key, err = f.Key.read()
	}
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	switch {
	case err == nil:
		return pair, nil
	case bytes.Contains(key, []byte("ENCRYPTED")):
		return pair, problem.New(problem.Setup, "the key of the client certificate in --%s is encrypted", f.Certificate.Setting).
			WithFix("decrypt it into a file that only the relay may read: openssl pkey -in <key> -out <new key>")
	}
	return pair, problem.New(problem.Setup, "the client certificate cannot be used (%v)", err).
		WithFix("give a PEM certificate in --%s, and its PEM key in --%s", f.Certificate.Setting, strings.Replace(f.Certificate.Setting, "-cert-", "-key-", 1))
}

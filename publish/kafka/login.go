package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"

	"cdcrelay/internal/credentials"
)

// configureLogin gives one connection the current credentials. If the password changes and Kafka asks the connection to
// log in again, it fails, and the connection that replaces it gets the new password.
func (s *settings) configureLogin(ctx context.Context, config *sarama.Config, host string) (err error) {
	sasl := &config.Net.SASL
	sasl.Enable = s.Security.Mechanism != ""
	switch s.Security.Mechanism {
	case credentials.OAuthBearer, credentials.MSKIAM:
		sasl.Mechanism, sasl.TokenProvider = sarama.SASLTypeOAuth, tokenProvider{settings: s, ctx: ctx, host: host}
		return nil
	case credentials.SCRAM256:
		sasl.Mechanism = sarama.SASLTypeSCRAMSHA256
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA256} }
	case credentials.SCRAM512:
		sasl.Mechanism = sarama.SASLTypeSCRAMSHA512
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA512} }
	case credentials.Plain:
		sasl.Mechanism = sarama.SASLTypePlaintext
	}
	sasl.User = s.Security.Username
	sasl.Password, err = s.Security.CurrentPassword()
	return err
}

type scramClient struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

// Begin skips SASLprep, as Kafka does. That step's errors would also quote the password.
func (c *scramClient) Begin(user, password, authorizationID string) error {
	client, err := c.hash.NewClientUnprepped(user, password, authorizationID)
	if err == nil {
		c.ClientConversation = client.NewConversation()
	}
	return err
}

// bearerToken is shared by all connections, which spares the token server and rides out its short outages.
type bearerToken struct {
	// mu is held during a fetch, so that connections that start together make one.
	mu      sync.Mutex
	text    string
	renewAt time.Time
}

func (t *bearerToken) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.renewAt = time.Time{}
}

type tokenProvider struct {
	*settings
	ctx  context.Context
	host string
}

// Token returns the shared token. It fetches a new one at half of the old one's life, because Kafka ends a session when
// its token expires.
func (p tokenProvider) Token() (*sarama.AccessToken, error) {
	p.token.mu.Lock()
	defer p.token.mu.Unlock()
	if now := time.Now(); !now.Before(p.token.renewAt) {
		// Time out before the Kafka request does, so that the error names the token server and not the broker.
		ctx, cancel := context.WithTimeout(p.ctx, p.timing.lookup*4/5)
		defer cancel()
		text, expiry, err := p.Security.Token(ctx, p.host)
		if err != nil {
			return nil, credentialError{err}
		}
		p.token.text, p.token.renewAt = text, now.Add(max(0, expiry.Sub(now)/2))
	}
	return &sarama.AccessToken{Token: p.token.text}, nil
}

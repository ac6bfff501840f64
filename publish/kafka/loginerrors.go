package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"cdcrelay/internal/credentials"
	"cdcrelay/internal/problem"
)

// credentialError is why a connection could not be secured or logged in. It has no Unwrap on purpose: a problem inside it
// would stop the publisher, and only refused decides whether it should.
type credentialError struct{ cause error }

func (e credentialError) Error() string { return e.cause.Error() }

func (s *settings) wasAdmitted() bool { return s.Admitted != nil && s.Admitted.Load() }

// refused decides what a failed login leads to. At start it is a problem that stops the relay. Once Kafka has let this
// process in, it is retried, because a credential may be in the middle of a rotation.
func (s *settings) refused(cause error) error {
	if found, ok := errors.AsType[*problem.Error](cause); ok && !s.wasAdmitted() {
		final := *found
		final.Login = true
		return &final
	}
	return credentialError{cause}
}

// explain names the cause of a failed request, if that lies in how the connection is secured.
func (c *connection) explain(ctx context.Context, err error) error {
	if failure, ok := errors.AsType[credentialError](err); ok {
		return c.refused(failure.cause)
	}
	found := c.loginProblem(err)
	if found != nil {
		c.token.forget()
	} else {
		found = c.tlsProblem(err, c.broker.Addr())
	}
	if found == nil && !c.answered && c.dialer.reached.Load() != nil {
		found = c.dialer.probe(ctx, c.broker.Addr())
	}
	if found == nil {
		return err
	}
	return c.refused(found)
}

func (s *settings) loginProblem(err error) *problem.Error {
	// sarama wraps these codes in a type that answers only to errors.Is.
	switch {
	case errors.Is(err, sarama.ErrUnsupportedSASLMechanism):
		return problem.New(problem.Setup, "this Kafka listener does not offer the SASL mechanism %s", s.Security.Mechanism).
			WithFix("set --kafka-sasl to one of the listener's sasl.enabled.mechanisms")
	case errors.Is(err, sarama.ErrIllegalSASLState):
		return problem.New(problem.Setup, "this Kafka listener does not use SASL").
			WithFix("remove --kafka-sasl and its credentials, or give the SASL listener's port in --brokers")
	case errors.Is(err, sarama.ErrSASLAuthenticationFailed):
		return rejectedLogin(s.Security)
	default:
		return nil
	}
}

func rejectedLogin(security credentials.Kafka) *problem.Error {
	switch security.Mechanism {
	case credentials.OAuthBearer:
		return problem.New(problem.Setup, "Kafka rejects the relay's OAuth token").
			WithFix("check that the token's issuer, audience and --kafka-oauth-scopes are those that the listener expects")
	case credentials.MSKIAM:
		return problem.New(problem.Setup, "Kafka rejects the relay's IAM identity").
			WithFix("allow its role kafka-cluster:Connect on the cluster, and check AWS_REGION")
	default:
		return problem.New(problem.Setup, "Kafka rejects the relay's credentials: a wrong user name or password").
			WithFix("correct --kafka-username and --kafka-password[-file], and check that the user exists for this --kafka-sasl")
	}
}

func (s *settings) tlsProblem(err error, address string) *problem.Error {
	broker := fmt.Sprintf("the broker at %s", address)
	switch alert := credentials.CertificateAlert(err); {
	case alert == "":
		return credentials.ExplainCertificate(err, broker, "--kafka-ca-file", "--brokers and the broker's advertised.listeners")
	case s.Security.Certificate.IsSet():
		return problem.New(problem.Setup, "%s rejects the relay's certificate (%s)", broker, alert).
			WithFix("give a current one in --kafka-cert-file, signed by a CA in the broker's truststore")
	default:
		return problem.New(problem.Setup, "%s requires a client certificate", broker).
			WithFix("set --kafka-cert-file and --kafka-key-file")
	}
}

package asyncapi

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"cdcrelay/internal/config"
	"cdcrelay/internal/credentials"
)

// schemeTypes maps each mechanism to its AsyncAPI type. There is none for AWS IAM.
var schemeTypes = map[credentials.Mechanism]string{
	credentials.Plain: "plain", credentials.SCRAM256: "scramSha256", credentials.SCRAM512: "scramSha512", credentials.OAuthBearer: "oauth2",
}

// describeServers lists the brokers and how to log in to them. It never gives a user name or a secret.
func describeServers(cfg config.Config) (map[string]server, map[string]securityScheme) {
	if len(cfg.Brokers) == 0 {
		return nil, nil
	}
	schemes := describeSecurity(cfg.Kafka)
	broker := server{Protocol: "kafka"}
	if cfg.Kafka.TLS {
		broker.Protocol = "kafka-secure"
	}
	broker.require(schemes)
	if cfg.Kafka.Mechanism == credentials.MSKIAM {
		broker.Description = "Clients log in with AWS IAM."
	}
	servers := map[string]server{}
	for i, host := range slices.Sorted(slices.Values(cfg.Brokers)) {
		broker.Host = host
		servers["broker-"+strconv.Itoa(i+1)] = broker
	}
	return servers, schemes
}

// require says that a client needs all of these schemes.
func (s *server) require(schemes map[string]securityScheme) {
	for _, id := range slices.Sorted(maps.Keys(schemes)) {
		s.Security = append(s.Security, reference{"#/components/securitySchemes/" + id})
	}
	if len(schemes) > 1 { // AsyncAPI's list means any one of them.
		s.Description = "Clients need both the certificate and the login."
	}
}

func describeSecurity(kafka credentials.Kafka) map[string]securityScheme {
	schemes := map[string]securityScheme{}
	if kafka.Certificate.IsSet() {
		schemes["certificate"] = securityScheme{Type: "X509"}
	}
	login := securityScheme{Type: schemeTypes[kafka.Mechanism]}
	if kafka.Mechanism == credentials.OAuthBearer {
		endpoint, _, _ := strings.Cut(kafka.TokenURL, "?") // A query may hold a secret.
		login.Flows = &oauthFlows{oauthFlow{TokenURL: endpoint, AvailableScopes: map[string]string{}}}
		for _, scope := range kafka.Scopes {
			login.Flows.ClientCredentials.AvailableScopes[scope] = "The relay asks for this scope."
		}
	}
	if login.Type != "" {
		schemes["login"] = login
	}
	return schemes
}

package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"cdcrelay/internal/problem"
)

const defaultBrokerPort = "9092"

var hostName = regexp.MustCompile(`^[\w.-]+$`)

// splitList splits at commas and at white space.
func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// parseBrokers returns each broker as host:port. Errors give a broker's number, never its text.
func parseBrokers(text string) ([]string, error) {
	var brokers []string
	for i, entry := range splitList(text) {
		// Kafka's own tools print and accept PLAINTEXT://. Any other scheme is refused, because it asks
		// for security that the address alone would not give.
		if scheme, address, found := strings.Cut(entry, "://"); found && strings.EqualFold(scheme, "plaintext") {
			entry = address
		} else if found {
			return nil, fmt.Errorf("broker %d is a URL, not host:port", i+1)
		}
		host, port, err := net.SplitHostPort(entry)
		if err != nil {
			host, port = strings.TrimSuffix(strings.TrimPrefix(entry, "["), "]"), defaultBrokerPort
		}
		if !isHost(host) {
			return nil, fmt.Errorf("broker %d is not a host or host:port", i+1)
		}
		if _, err := strconv.Atoi(host); err == nil {
			return nil, fmt.Errorf("broker %d is only a number, with no host", i+1)
		}
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return nil, fmt.Errorf("the port of broker %d is not a number from 1 to 65535", i+1)
		}
		brokers = append(brokers, net.JoinHostPort(host, port))
	}
	return brokers, nil
}

// parseListen takes host:port, :port or a port alone. Port 0 lets the system choose.
func parseListen(text string) (string, error) {
	if text == "" || strings.EqualFold(text, "none") {
		return "", nil
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = "", text
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || host != "" && !isHost(host) {
		return "", errors.New("not an address with a port")
	}
	return net.JoinHostPort(host, port), nil
}

func isHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || hostName.MatchString(text)
}

func parseToggle(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, problem.New(problem.Usage, "unknown value").WithFix("give true or false")
}

// checked returns a parser that keeps the text as it is, once check has accepted it.
func checked(check func(string) error) func(string) (string, error) {
	return func(text string) (string, error) { return text, check(text) }
}

// either returns a parser for a choice between two words, which gives true for the second.
func either(no, yes string) func(string) (bool, error) {
	return func(text string) (bool, error) {
		chosen, err := oneOf(text, no, yes)
		return chosen == yes, err
	}
}

// oneOf returns the choice that text spells, in any case, and with underscores or spaces for its dashes.
func oneOf(text string, choices ...string) (string, error) {
	text = strings.ReplaceAll(flagSpelling(text), " ", "-")
	if slices.Contains(choices, text) {
		return text, nil
	}
	if near := NearMiss(text, choices); near != "" {
		return "", problem.New(problem.Usage, "unknown value").
			WithFix("did you mean %s? The choices are %s", near, strings.Join(choices, ", "))
	}
	return "", errors.New("unknown value")
}

// NearMiss returns the name that the user probably meant, or "". It prefers the closest name within a typo
// or two. Failing that, it takes a name that contains what was typed or is contained in it, unless many do.
func NearMiss(typed string, names []string) string {
	const shortestPart, few = 3, 6
	closest, distance := "", min(3, 1+len(typed)/2)
	var related []string
	for _, name := range names {
		if d := levenshtein.ComputeDistance(typed, name); d < distance {
			closest, distance = name, d
		}
		if len(typed) >= shortestPart && (strings.Contains(name, typed) || strings.Contains(typed, name)) {
			related = append(related, name)
		}
	}
	if closest == "" && len(related) > 0 && len(related) <= few {
		return related[0]
	}
	return closest
}

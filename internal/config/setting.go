package config

import (
	"slices"
	"strings"

	"cdcrelay/internal/credentials"
	"cdcrelay/internal/sqltext"
	"cdcrelay/route"
)

// setting describes one setting. Its flag, its variable and its YAML key all follow from the name.
type setting struct {
	name      string
	byDefault string
	// usage is shown in the help, where its word in backquotes names the value. It must also read
	// well after "give", which is how an error about a bad value offers it as the fix.
	usage string
	shape shape
	// apply checks the text, whether given or default, and stores it in the Config.
	apply func(c *Config, text string) error
}

// shape says how a setting's value may be written.
type shape int

const (
	// single is one piece of text. An empty variable or YAML key counts as not set.
	single shape = iota
	// toggle is true or false, and its flag needs no value.
	toggle
	// list is comma-separated, and may also be a repeated flag or a YAML sequence.
	list
	// clearable is like single, but an empty value switches the setting off.
	clearable
	// password is like single, but keeps the spaces around it.
	password
)

// settings is the content of all groups, in order.
var settings = func() (all []setting) {
	for _, group := range groups {
		all = append(all, group.settings...)
	}
	return all
}()

// store returns an apply function that parses the text into one field.
func store[T any](parse func(string) (T, error), field func(*Config) *T) func(*Config, string) error {
	return func(c *Config, text string) (err error) {
		*field(c), err = parse(text)
		return err
	}
}

// freeText is a setting that takes any text.
func freeText(name, usage string, field func(*Config) *string) setting {
	return setting{name: name, usage: usage, apply: store(func(text string) (string, error) { return text, nil }, field)}
}

// offByDefault is a toggle that is false unless it is given.
func offByDefault(name, usage string, field func(*Config) *bool) setting {
	return setting{name: name, byDefault: "false", shape: toggle, usage: usage, apply: store(parseToggle, field)}
}

// column is a setting that names a column of the outbox.
func column(name, byDefault string, shape shape, usage string, field func(*Config) *string) setting {
	apply := func(c *Config, text string) (err error) {
		if shape == clearable && isCleared(text) {
			return nil
		}
		*field(c), err = sqltext.ParseName(text)
		return err
	}
	return setting{name: name, byDefault: byDefault, usage: usage, shape: shape, apply: apply}
}

// columnOrMember is a setting that names a column or a member of one, or nothing.
func columnOrMember(name, byDefault, usage string, fields func(*route.Settings) (*string, *route.Member)) setting {
	apply := func(c *Config, text string) error {
		if isCleared(text) {
			return nil
		}
		source, err := route.ParseReference(text)
		column, member := fields(&c.Routing)
		*column, *member = source.Column, source.Member
		return err
	}
	return setting{name: name, byDefault: byDefault, usage: usage, shape: clearable, apply: apply}
}

// isCleared reports whether a value is empty. Env files and Windows shells pass an empty string on with its quotes.
func isCleared(text string) bool {
	return text == "" || text == "''" || text == `""`
}

// path is a setting that names a file with a secret or a certificate. The file is not read here.
func path(name, usage string, field func(*Config) *credentials.File) setting {
	return setting{name: name, usage: usage, apply: func(c *Config, text string) error {
		if text != "" {
			*field(c) = credentials.File{Setting: name, Path: text}
		}
		return nil
	}}
}

// findSetting looks a setting up by a name with dashes or underscores, in upper or lower case.
func findSetting(name string) (setting, bool) {
	name = flagSpelling(name)
	index := slices.IndexFunc(settings, func(s setting) bool { return s.name == name })
	if index < 0 {
		return setting{}, false
	}
	return settings[index], true
}

func flagSpelling(name string) string {
	return strings.ReplaceAll(strings.ToLower(name), "_", "-")
}

func settingNames() []string { return namesOf(settings) }

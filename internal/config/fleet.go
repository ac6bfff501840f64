package config

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/pflag"

	"cdcrelay/internal/problem"
)

// Fleet is the settings of many relays, read from a folder that has one file for each.
type Fleet struct {
	// Members are in the order of their file names.
	Members  []Member
	LogLevel slog.Level
	// Ignored names the variables that were set, but that describe one relay and so apply to none.
	Ignored []string
}

// Member is one relay of a fleet.
type Member struct {
	// Name is the file's name, without its extension unless another file differs only in that.
	Name   string
	Config Config
	// Err says why the file cannot be used. Config is then empty.
	Err error
}

// postgresLoginVariables are the PG* variables that choose a server, a database or a login. The others stay in force in a
// fleet: PGPASSFILE lists its passwords by server, and dropping PGSSLMODE could only make connections less safe.
var postgresLoginVariables = []string{
	"PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGSERVICE", "PGUSER", "PGPASSWORD", "PGOPTIONS", "PGSSLCERT", "PGSSLKEY", "PGSSLPASSWORD",
}

// LoadFleet reads each YAML file in dir as one relay's settings. A file that cannot be used gives a Member with an error, so
// that it does not hide the others.
//
// Flags and CDCRELAY_* variables fill in what a file leaves out, but never a database, a slot or a login for another server.
// The command may well run in the environment of one of the relays, whose password must not be sent to all the others. For
// the same reason LoadFleet removes postgresLoginVariables from the process, since pgx reads them at each connection.
func LoadFleet(dir string, flags *pflag.FlagSet) (fleet Fleet, err error) {
	shared, err := fromEnvironment(os.Environ())
	if err != nil {
		return Fleet{}, err
	}
	maps.Copy(shared, fromFlags(flags))
	for _, name := range ownSettings() {
		if flags.Changed(name) {
			return Fleet{}, problem.New(problem.Usage, "--%s describes one relay, and --fleet many", name).
				WithFix("leave --%s out: each relay's file has its own settings", name)
		}
		if given, isGiven := shared[name]; isGiven {
			fleet.Ignored = append(fleet.Ignored, given.origin)
			delete(shared, name)
		}
	}
	for _, variable := range postgresLoginVariables {
		if os.Getenv(variable) != "" {
			fleet.Ignored = append(fleet.Ignored, variable)
			if err := os.Unsetenv(variable); err != nil {
				return Fleet{}, err
			}
		}
	}
	if level, isGiven := shared["log-level"]; isGiven {
		logging, err := fromValues(values{"log-level": level})
		if err != nil {
			return Fleet{}, err
		}
		fleet.LogLevel = logging.LogLevel
	}

	files, err := settingsFiles(dir)
	for _, file := range files {
		member := Member{Name: memberName(file, files)}
		member.Config, member.Err = loadMember(filepath.Join(dir, file), shared)
		fleet.Members = append(fleet.Members, member)
	}
	return fleet, err
}

// ownSettings names the settings that say which relay is meant, and so can only come from its own file.
func ownSettings() []string {
	return append(namesOf(postgresSettings), fileSetting, "slot", "publication")
}

func namesOf(group []setting) (names []string) {
	for _, setting := range group {
		names = append(names, setting.name)
	}
	return names
}

// settingsFiles lists the YAML files in dir. It skips hidden ones, such as an editor's and those of a Kubernetes volume.
func settingsFiles(dir string) (files []string, err error) {
	entries, err := os.ReadDir(dir)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, problem.New(problem.Usage, "--fleet: cannot read the folder: %v", failure.Err).
			WithFix("give a folder with one YAML file of settings for each relay")
	} else if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		extension := strings.ToLower(filepath.Ext(entry.Name()))
		if (extension == ".yaml" || extension == ".yml") && !strings.HasPrefix(entry.Name(), ".") {
			files = append(files, entry.Name())
		}
	}
	if len(files) == 0 {
		return nil, problem.New(problem.Usage, "--fleet: %s has no .yaml or .yml file", dir).
			WithFix("put one file in it for each relay, with the settings that --config takes")
	}
	return files, nil
}

func memberName(file string, files []string) string {
	stem := func(name string) string { return strings.TrimSuffix(name, filepath.Ext(name)) }
	if slices.ContainsFunc(files, func(other string) bool { return other != file && (stem(other) == stem(file) || other == stem(file)) }) {
		return file
	}
	return stem(file)
}

func loadMember(path string, shared values) (Config, error) {
	// Opening a pipe would wait for a writer, and so hold up the whole fleet.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return Config{}, problem.New(problem.Usage, "%s is not a regular file", path).WithFix("move it out of the folder")
	}
	own, err := fromFile(value{text: path, origin: "--fleet"})
	if err != nil {
		return Config{}, err
	}
	inFile := func(name string) bool { return own[name] != value{} }
	if !inFile("database-url") && !inFile("database-url-file") {
		return Config{}, problem.New(problem.Usage, "%s names no database", path).
			WithFix("add database-url or database-url-file to it: in a fleet, the environment does not supply them")
	}
	given := sharedFor(own, shared)
	maps.Copy(given, own)
	config, err := fromValues(given)
	if err != nil {
		return Config{}, err
	}
	config.admitted = new(atomic.Bool)
	return config, nil
}

// sharedFor returns the shared settings that apply to a relay with these of its own. The brokers and their login come from
// the same place, so that no password is sent to a cluster that it was not given for. And a relay that names one kind of
// destination gets no settings of the other.
func sharedFor(own, shared values) values {
	given := maps.Clone(shared)
	inFile := func(name string) bool { return own[name] != value{} }
	differs := func(name string) bool { return inFile(name) && own[name].text != shared[name].text }
	drop := func(names ...string) {
		maps.DeleteFunc(given, func(name string, _ value) bool { return slices.Contains(names, name) })
	}
	kafkaLogin, rabbitMQLogin, rabbitMQAddress := namesOf(kafkaSecuritySettings), namesOf(rabbitMQSecuritySettings), namesOf(rabbitMQAddressSettings)
	if differs("brokers") || slices.ContainsFunc(kafkaLogin, inFile) {
		drop(kafkaLogin...)
	}
	if slices.ContainsFunc(rabbitMQAddress, differs) || slices.ContainsFunc(rabbitMQLogin, inFile) {
		drop(rabbitMQLogin...)
	}
	if slices.ContainsFunc(rabbitMQAddress, inFile) {
		drop(rabbitMQAddress...)
	}
	if inFile("brokers") {
		drop(namesOf(rabbitMQSettings)...)
	} else if slices.ContainsFunc(namesOf(rabbitMQSettings), inFile) {
		drop(slices.Concat(namesOf(kafkaSettings), kafkaLogin)...)
	}
	return given
}

package schemafmt

import "github.com/twmb/avro"

// StandaloneAvro returns the JSON of an Avro schema with the types of its references written into it.
func (s Source) StandaloneAvro() (string, error) {
	parsed, err := parseAvro(s)
	if err == nil {
		parsed, err = parsed.Root().Schema(avro.WithLaxNames(avro.JavaNaming))
	}
	if err != nil {
		return "", err
	}
	return parsed.String(), nil
}

// ImportAt returns the reference that a JSON Schema means by this URL or relative path.
func (s Source) ImportAt(location string) (Import, bool) {
	if found, ok := importLoader(s.Imports).find(location); ok {
		return found, true
	}
	return importLoader(s.Imports).find("/" + location)
}

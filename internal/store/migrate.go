package store

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

// formatVersion is the format of the schema that this release reads and writes.
const formatVersion = 2

// migrations are named <format>_<topic>.sql. Each is a part of the body of a PL/pgSQL block.
//
//go:embed migrations/*.sql
var migrations embed.FS

// SchemaSQL makes the schema. It is the body of a PL/pgSQL block.
func SchemaSQL() string {
	var body strings.Builder
	names, _ := fs.Glob(migrations, "migrations/*.sql") // The pattern is well formed.
	for _, name := range names {
		text, _ := migrations.ReadFile(name) // Embedded files can always be read.
		body.Write(text)
	}
	fmt.Fprintf(&body, "UPDATE cdcrelay.format SET version = %d;", formatVersion)
	return body.String()
}

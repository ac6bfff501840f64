package event

// ColumnDef is what the catalog says of a column, most of which the stream leaves out.
type ColumnDef struct {
	Column
	// TypeName is that of Column.Type, as pg_type has it.
	TypeName string
	// Modifier is the type's precision and scale as Postgres packs them, or -1.
	Modifier int32
	NotNull  bool
	// Default is an SQL expression, or empty.
	Default string
	// Labels are an enum's, in order.
	Labels []string
}

// Attribute is one of the numbered places that the catalog keeps for a table's columns. A dropped column keeps its place.
type Attribute struct {
	// Name means nothing once the column is dropped.
	Name       string
	Dropped    bool
	Generated  bool
	HasDefault bool
}

package event

// ColumnDef is a column's definition in the catalog, most of which the stream leaves out.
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

// Attribute is a row of pg_attribute. A dropped column keeps its row there, and with it its number.
type Attribute struct {
	// Name means nothing once the column is dropped.
	Name       string
	Dropped    bool
	Generated  bool
	HasDefault bool
}

package sqltext

// Postgres picks the function or operator whose argument types fit best, from every schema on the search
// path. So whoever may create objects in one of those schemas could have their own concat(uuid) called in
// place of the built-in one. The relay's SQL therefore runs with only pg_catalog on the path.
//
// The path that the role or the connection string gave, the user's path, is kept in a setting for the few
// things that need it: finding an unqualified --table, the --unsent condition, the outbox's triggers, and
// printing values such as a regclass. A statement that runs on the user's path must put pg_catalog before
// each function or operator that does not take exactly the types that it is given.
const (
	// CurrentPathSQL is the search path as it is before the relay changes it. It leaves out pg_catalog, which
	// makes that come first, and the relay's own schema, which "$user" means for a role named cdcrelay.
	CurrentPathSQL = `(SELECT coalesce(pg_catalog.string_agg(pg_catalog.quote_ident(name), ','), '')
  FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) name WHERE name OPERATOR(pg_catalog.<>) ALL ('{cdcrelay,pg_catalog}'))`

	// UserPathSetting holds the user's path.
	UserPathSetting = "cdcrelay.user_path"
	// SafePath is the search path of the relay's own SQL.
	SafePath = "pg_catalog, pg_temp"

	// UserPathSQL is a call that switches to the user's path, until the transaction ends or SafePathSQL is called.
	UserPathSQL = "pg_catalog.set_config('search_path', pg_catalog.current_setting('" + UserPathSetting + "', true), true)"
	// SafePathSQL is a call that switches back.
	SafePathSQL = "pg_catalog.set_config('search_path', '" + SafePath + "', true)"

	// UserSchemasSQL is a FROM item with a row (name, place) for each schema on the user's path. The names are quoted for SQL.
	UserSchemasSQL = `(SELECT found[1], place FROM regexp_matches(current_setting('` + UserPathSetting + `', true), '(?:"[^"]*")+|[^,]+', 'g')
		WITH ORDINALITY matches (found, place)) user_schemas (name, place)`

	// FindTableSQL is to_regclass($1) as it would be on the user's path.
	FindTableSQL = `coalesce(to_regclass($1), CASE WHEN cardinality(parse_ident($1)) = 1 THEN (
		SELECT found FROM ` + UserSchemasSQL + `, to_regclass(name || '.' || $1) found WHERE found IS NOT NULL ORDER BY place LIMIT 1) END)`
)

// OnUserPath makes PL/pgSQL statements run on the user's path.
func OnUserPath(statements string) string {
	return "PERFORM " + UserPathSQL + ";\n" + statements + "\nPERFORM " + SafePathSQL + ";"
}

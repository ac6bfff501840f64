package sqltext

// SQL in a printed fix has one form. Each statement ends with a semicolon, and has no placeholder to fill in.
// Statements that stand side by side can be given together to one `psql -c`, which runs them in one transaction. A
// statement that Postgres refuses inside a transaction, such as ALTER SYSTEM, has words between it and the next.

// SetAndReload is the advice for changing a server setting that needs no restart.
func SetAndReload(setting, value string) string {
	return "ALTER SYSTEM SET " + setting + " = " + Literal(value) + "; then, as a separate command: SELECT pg_reload_conf();"
}

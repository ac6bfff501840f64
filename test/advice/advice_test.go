// Package advice tests that the SQL which the product and the manual print can be run as it stands. The end-to-end tests
// run the fixes that they provoke through psql. This one reads all the others too.
package advice

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const statement = `\b(?:ALTER|CHECKPOINT|COMMIT PREPARED|CREATE|DELETE|DROP|GRANT|INSERT|REINDEX|ROLLBACK PREPARED|SELECT|SET|UPDATE|VACUUM)\b[^;` + "`" + `]*;`

var (
	// sideBySide is what a reader would give to one `psql -c`, which runs it as one transaction.
	sideBySide          = regexp.MustCompile(statement + `(?:(?:\s|--.*\n)*` + statement + `)*`)
	needsOwnTransaction = regexp.MustCompile(`ALTER SYSTEM|VACUUM|CONCURRENTLY|(?:COMMIT|ROLLBACK) PREPARED|(?:CREATE|DROP) DATABASE|pg_create_logical_replication_slot`)
	placeholder         = regexp.MustCompile(`<[a-z_ ]+>`)
)

func unrunnable(text string) (found []string) {
	for _, sql := range sideBySide.FindAllString(text, -1) {
		if strings.Count(sql, ";") > 1 && needsOwnTransaction.MatchString(sql) || placeholder.MatchString(sql) {
			found = append(found, sql)
		}
	}
	return found
}

// textOf joins the string literals of a concatenation, with an x for each other operand.
func textOf(expression ast.Expr) string {
	switch e := expression.(type) {
	case *ast.BinaryExpr:
		return textOf(e.X) + textOf(e.Y)
	case *ast.BasicLit:
		if text, err := strconv.Unquote(e.Value); err == nil {
			return text
		}
	}
	return "x"
}

// texts returns a page of the manual whole, and each string of a Go file.
func texts(path string) ([]string, error) {
	if strings.HasSuffix(path, ".md") {
		page, err := os.ReadFile(path)
		return []string{string(page)}, err
	}
	if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
		return nil, nil
	}
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	var found []string
	for node := range ast.Preorder(file) {
		if expression, ok := node.(ast.Expr); ok {
			found = append(found, textOf(expression))
		}
	}
	return found, nil
}

func TestPrintedSQLFitsOnePsqlCommand(t *testing.T) {
	const root = "../.."
	statements := 0
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != root && (entry.Name() == "test" || strings.HasPrefix(entry.Name(), ".")) {
			return filepath.SkipDir
		}
		all, err := texts(path)
		for _, text := range all {
			statements += len(sideBySide.FindAllString(text, -1))
			for _, sql := range unrunnable(text) {
				t.Errorf("%s prints SQL that has a placeholder, or needs more than one transaction: %s", path, sql)
			}
		}
		return err
	})
	if err != nil || statements == 0 {
		t.Fatalf("found %d statements: %v", statements, err)
	}
}

func TestUnrunnableSQLIsRecognised(t *testing.T) {
	for text, want := range map[string]bool{
		"ALTER SYSTEM SET a = 1; SELECT pg_reload_conf();":                               false,
		"DELETE FROM t; -- then\nVACUUM t;":                                              false,
		"INSERT INTO t VALUES (1); SELECT pg_create_logical_replication_slot('s', 'p');": false,
		"ALTER ROLE <role> BYPASSRLS;":                                                   false,
		"ALTER SYSTEM SET a = 1; then, as a separate command: SELECT pg_reload_conf();":  true,
		"GRANT USAGE ON SCHEMA s TO r; GRANT SELECT ON t TO r;":                          true,
	} {
		if runs := len(unrunnable(text)) == 0; runs != want {
			t.Errorf("%q counts as runnable: %t", text, runs)
		}
	}
}

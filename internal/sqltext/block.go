package sqltext

import (
	"fmt"
	"strings"
)

// Block wraps PL/pgSQL in a DO statement. It chooses a dollar quote that does not occur in the body, so no name can close it.
func Block(body string) string {
	quote := "$$"
	for n := 1; strings.Contains(body, quote); n++ {
		quote = fmt.Sprintf("$q%d$", n)
	}
	return "DO " + quote + " BEGIN\n" + body + "\nEND " + quote + ";"
}

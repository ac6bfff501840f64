package sqltext

import (
	"fmt"
	"strings"
)

// Block makes one statement of PL/pgSQL, in a quote that no name within it can close.
func Block(body string) string {
	quote := "$$"
	for n := 1; strings.Contains(body, quote); n++ {
		quote = fmt.Sprintf("$q%d$", n)
	}
	return "DO " + quote + " BEGIN\n" + body + "\nEND " + quote + ";"
}

package display

import (
	"fmt"
	"strings"
)

// ListedNames is the most names that List spells out.
const ListedNames = 5

// List joins the first few names, and says how many more there are.
func List(names []string) string {
	if more := len(names) - ListedNames; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:ListedNames], ", "), more)
	}
	return strings.Join(names, ", ")
}

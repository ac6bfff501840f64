package display

import "fmt"

// Count writes a number with the words that suit it, as in "1 event is" and "2 events are".
func Count[T int | int64](n T, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

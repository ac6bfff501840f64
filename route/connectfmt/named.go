package connectfmt

import "slices"

// fewNames is how many names are quicker to search than to index.
const fewNames = 16

// named holds values by name, in the order in which their names were first added. Unlike a map it can be reused without
// allocating, and most JSON objects are too small for hashing to pay.
type named[V any] struct {
	names  []string
	values []V
	// places is nil while there are few names.
	places map[string]int
}

// find returns the name's place, or -1. It looks at the likely place first.
func (n *named[V]) find(name string, likely int) int {
	if likely < len(n.names) && n.names[likely] == name {
		return likely
	}
	if n.places == nil {
		return slices.Index(n.names, name)
	}
	if place, found := n.places[name]; found {
		return place
	}
	return -1
}

// add appends a name that find did not find, and returns its place.
func (n *named[V]) add(name string, value V) int {
	n.names, n.values = append(n.names, name), append(n.values, value)
	if len(n.names) > fewNames {
		if n.places == nil {
			n.places = make(map[string]int, 2*fewNames)
		}
		for place := len(n.places); place < len(n.names); place++ {
			n.places[n.names[place]] = place
		}
	}
	return len(n.names) - 1
}

// reset empties it, and lets go of the text that its names were cut from. It keeps only slices of few names.
func (n *named[V]) reset() {
	if n.places != nil {
		*n = named[V]{}
	}
	clear(n.names)
	n.names, n.values = n.names[:0], n.values[:0]
}

package event

// Label tells the tables of one relay apart, since an id is unique only within its table. It is the name that the table had
// when the relay took it in, so a rename does not change it. The table of a relay that began with only one has the empty Label.
type Label string

// Prefix is what stands before each of the table's ids, wherever the relay lists or shows one.
func (l Label) Prefix() string {
	if l == "" {
		return ""
	}
	return string(l) + ":"
}

// Qualify returns a row's id as the relay lists it, such as tenant_1.outbox:42. A missing id stays empty.
func (l Label) Qualify(id []byte) string {
	if l == "" || len(id) == 0 {
		return string(id)
	}
	return string(l) + ":" + string(id)
}

// LabelOf returns the label with which a listed id begins, if isLabel knows it. Otherwise the id is one of the table
// without a label, whose own ids may have colons too.
func LabelOf(id string, isLabel func(Label) bool) Label {
	quoted := false
	for i := range len(id) {
		switch {
		case id[i] == '"':
			quoted = !quoted
		case id[i] == ':' && !quoted:
			if isLabel(Label(id[:i])) {
				return Label(id[:i])
			}
			return ""
		}
	}
	return ""
}

package route

import "slices"

// Mask makes the router write this text in place of every row's id, key and payload, also where the topic or a header
// repeats one of them. Members are still read from the real columns. It is for showing what kinds of record there are,
// without their data.
func (r *Router) Mask(text string) {
	r.mask = []byte(text)
}

func (b *binding) masked(values [][]byte, mask []byte) [][]byte {
	values = slices.Clone(values)
	for _, index := range []int{b.id.index, b.key.index, b.payload.index} {
		if index >= 0 {
			values[index] = mask
		}
	}
	return values
}

package connectfmt

// supply hands out values that it has made before, so that their slices are reused. To give values back,
// reset them and lower used.
type supply[T any] struct {
	made []*T
	used int
}

func (s *supply[T]) take() *T {
	if s.used == len(s.made) {
		s.made = append(s.made, new(T))
	}
	s.used++
	return s.made[s.used-1]
}

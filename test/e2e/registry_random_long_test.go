//go:build servers && long

package e2e

import "testing"

func TestManyRandomAvroSchemasAreReadBack(t *testing.T) {
	t.Parallel()
	readsBackRandomAvro(t, 2, 600)
}

//go:build servers

package rig

import (
	"sync"

	"github.com/twmb/franz-go/pkg/sr"

	"cdcrelay/test/stack"
)

// startedRegistry is nil until a test has needed the schema registry, which all tests then share.
var (
	startedRegistry *stack.Registry
	sharedRegistry  = sync.OnceValues(func() (_ *stack.Registry, err error) {
		startedRegistry, err = stack.StartRegistry()
		return startedRegistry, err
	})
)

func closeSharedRegistry() {
	if startedRegistry != nil {
		startedRegistry.Close()
	}
}

// Registry returns the shared schema registry, and starts it on first use.
func (r *Rig) Registry() *stack.Registry {
	r.T.Helper()
	registry, err := sharedRegistry()
	Must(r.T, err)
	return registry
}

// UseRegistry makes the rig's commands encode through the schema registry. It returns their link to it, which a test can break.
func (r *Rig) UseRegistry() *stack.Proxy {
	r.T.Helper()
	link, err := stack.StartProxy(r.Registry().Addr())
	Must(r.T, err)
	r.T.Cleanup(link.Close)
	r.Env["CDCRELAY_VALUE_FORMAT"], r.Env["CDCRELAY_REGISTRY_URL"] = "registry", stack.RegistryURL(link.Addr())
	return link
}

// Register adds a version to a subject, whose name must begin with the rig's, and returns the schema's id.
func (r *Rig) Register(subject string, schema sr.Schema) int {
	r.T.Helper()
	id, err := r.Registry().Client.RegisterSchema(r.T.Context(), subject, schema, -1, -1)
	if err != nil {
		r.T.Fatalf("registering %s: %v", schema.Schema, err)
	}
	return id
}

// CompleteEncoded is Complete for values that are not the payloads' own bytes. It leaves them unchecked.
func (r *Rig) CompleteEncoded(except ...string) {
	r.T.Helper()
	want := r.OutboxWithout(except...)
	for i := range want {
		want[i].ValueMD5 = ""
	}
	r.Delivered(want)
}

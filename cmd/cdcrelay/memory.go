package main

import (
	"os"
	"runtime/debug"
)

// heapLimit leaves room, within 64 MiB resident, for the runtime's slack and for the program's code, which takes up to 28 MiB.
const heapLimit = 34 << 20

// tuneMemory makes the garbage collector run rarely while the heap is small, and often near heapLimit.
// The limit is soft: an event that is too large for it slows the relay down, but does not fail it.
// A user who sets GOMEMLIMIT or GOGC gets Go's own behaviour instead.
func tuneMemory() {
	if os.Getenv("GOMEMLIMIT") == "" && os.Getenv("GOGC") == "" {
		debug.SetMemoryLimit(heapLimit)
		debug.SetGCPercent(400)
	}
}

package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

// heapLimit leaves room, within 64 MiB resident, for the program's code, which takes up to 31 MiB, and for the events that
// arrive while a busy machine holds up the garbage collector.
const heapLimit = 29 << 20

// untouchedHistory is the part of a zstd encoder's history that no batch reaches. It counts as heap and never becomes
// resident. If it counted against heapLimit, the collector would run without a pause, and then fall behind on a busy machine.
const untouchedHistory = 6 << 20

// profileTable is the memory profiler's, which a library links in. It counts against the limit, and is not resident while the profiler is off.
const profileTable = 1400 << 10

// mostCores is all that the pipeline's few stages can use. The runtime and the codecs keep buffers for each further one.
const mostCores = 4

// tuneMemory makes the garbage collector run rarely while the heap is small, and often near heapLimit.
// The limit is soft: an event that is too large for it slows the relay down, but does not fail it.
// A user who sets GOMEMLIMIT or GOGC gets Go's own behaviour instead.
func tuneMemory(compression string) {
	runtime.MemProfileRate = 0
	if os.Getenv("GOMEMLIMIT") == "" && os.Getenv("GOGC") == "" {
		limit := int64(heapLimit + profileTable)
		if compression == "zstd" {
			limit += untouchedHistory
		}
		debug.SetMemoryLimit(limit)
		debug.SetGCPercent(400)
		if runtime.GOMAXPROCS(0) > mostCores {
			runtime.GOMAXPROCS(mostCores)
		}
	}
}

package main

import (
	"context"
	"os"
	"runtime"
	"syscall"
	"time"
)

const (
	loadInterval = 250 * time.Millisecond
	// The relay takes all its cores once it uses highLoad of one, and goes back to one core below lowLoad.
	highLoad, lowLoad = 0.5, 0.25
)

// followLoad runs the process on one core for as long as that is enough, until ctx ends. With more, Go wakes a second
// thread each time that an event passes from one goroutine to the next, and the thread finds nothing to do.
// A user who sets GOMAXPROCS gets that number.
func followLoad(ctx context.Context) {
	if os.Getenv("GOMAXPROCS") != "" {
		return
	}
	allCores := runtime.GOMAXPROCS(1)
	defer runtime.GOMAXPROCS(allCores)
	ticker := time.NewTicker(loadInterval)
	defer ticker.Stop()
	for since, used := time.Now(), cpuTime(); ; since, used = time.Now(), cpuTime() {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		switch load := float64(cpuTime()-used) / float64(time.Since(since)); {
		case load > highLoad:
			runtime.GOMAXPROCS(allCores)
		case load < lowLoad:
			runtime.GOMAXPROCS(1)
		}
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a wrong argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

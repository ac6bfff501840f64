package main

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
)

// consumer prints every outbox event as it arrives.
type consumer struct {
	received sync.Map // by event id
}

// arrival is an event as a consumer gets it. Its place is the topic and the partition, or the routing key.
type arrival struct {
	id, place, key, eventType, committed string
	payload                              []byte
	replayed                             bool
}

func (c *consumer) show(event arrival) {
	delay := "?"
	if committed, err := time.Parse(time.RFC3339Nano, event.committed); err == nil {
		delay = fmt.Sprintf("%.1f", time.Since(committed).Seconds()*1000)
	}
	line := fmt.Sprintf("%7s ms  %s  key=%-4s %s  %.100s", delay, event.place, event.key, event.eventType, event.payload)
	if event.replayed {
		line += "  (replay)"
	}
	fmt.Println(printable(line))
	c.received.Store(event.id, true)
}

// printable keeps a row that was inserted by hand from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// await waits for the given events, and returns how many had not come within limit.
func (c *consumer) await(ids []string, limit time.Duration) (missing int) {
	ids = slices.Clone(ids)
	for deadline := time.Now().Add(limit); len(ids) > 0 && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		ids = slices.DeleteFunc(ids, func(id string) bool {
			_, received := c.received.Load(id)
			return received
		})
	}
	return len(ids)
}

package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/display"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

const (
	// stallAfter is longer than an election of a partition's leader takes.
	stallAfter = 10 * time.Second
	// frozenAfter is many times the second between a relay's statements.
	frozenAfter = 10 * time.Second
	// suspicionLimit is how long a standstill that only Postgres shows is watched before it counts.
	suspicionLimit = 5 * time.Second
	reconnectTime  = 300 * time.Millisecond
	// tryTime is longer than a blocked relay holds the lock to find that nothing has changed.
	tryTime      = 2 * time.Second
	pollInterval = 100 * time.Millisecond
	// unreadWAL is well over what an idle relay leaves unrecorded. unreadAfter allows for the decoding of a large transaction.
	unreadWAL   = 1 << 20
	unreadAfter = 30 * time.Second
)

// watchDelivery observes the relay and classifies it. It observes again while a wait could be either momentary or a standstill.
func watchDelivery(ctx context.Context, ledger *store.Store, cfg config.Config) (observation, error) {
	// A caller with little time gets the verdict so far, and not a timeout.
	limit := suspicionLimit
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	first, err := observe(ctx, ledger, cfg)
	for now := first; err == nil; now, err = observe(ctx, ledger, cfg) {
		var certain bool
		now.state, now.wait, certain = classify(cfg.Slot, first, now)
		watched := now.wal.At.Sub(first.wal.At)
		// A relay that cannot write its ledger has no session for a moment after each try.
		if certain && (now.streaming() || now.writeFault != nil || watched >= reconnectTime) || watched >= limit {
			return now, nil
		}
		if err := poll.Sleep(ctx, pollInterval); err != nil {
			return now, err
		}
	}
	return observation{}, err
}

// classify says how delivery stands, and what it waits for. The verdict is not certain if it holds only as long as nothing
// moves after the first observation. The causes that Postgres shows come first, because the relay's own report may be only
// their effect.
func classify(slotName string, first, now observation) (state State, wait *Wait, certain bool) {
	if fault := now.writeFault; fault != nil && !now.streaming() {
		// Between two tries the relay waits for no lock, so its holder is not known at each moment. A write that has timed
		// out may have been waiting for one too.
		obstacle := fault.Obstacle()
		mayBeLock := obstacle.Cause == event.LedgerLocked || obstacle.Cause == event.LedgerSlow
		return Stalled, waitOf(pipeline.ForLedger, obstacle), !mayBeLock || fault.Blocker.Known()
	}
	if now.recovering() {
		// A blocked relay holds the lock too, for a moment at each try.
		return Blocked, recoveryWait(now), now.block == nil || first.holder.PID == now.holder.PID && now.wal.At.Sub(first.wal.At) >= tryTime
	}
	if !now.streaming() {
		state, wait = classifyInactive(slotName, now)
		// A relay takes the lock a moment before the slot, and lets go of it a moment sooner.
		return state, wait, state == Blocked || now.holder.PID == 0 && (now.slot == nil || now.slot.ActivePID == 0)
	}
	state, wait, certain = classifyStreaming(first, now)
	// The stream may be only one of a blocked relay's tries.
	return state, wait, certain && now.block == nil
}

func classifyStreaming(first, now observation) (state State, wait *Wait, certain bool) {
	if wait := absentStandby(now.awaited); wait != nil {
		return Stalled, wait, true
	}
	if !now.holder.Working && now.holder.Silent >= frozenAfter {
		return Stalled, &Wait{
			For: "frozen_relay", Seconds: now.holder.Silent.Seconds(),
			Detail: fmt.Sprintf("the relay that holds the lock, as Postgres process %d, is frozen or cut off", now.holder.PID),
			Fix: fmt.Sprintf("Postgres ends its session after 30 s of silence; to let a standby in sooner: SELECT pg_terminate_backend(%d), pg_terminate_backend(%d);",
				now.holder.PID, now.slot.ActivePID),
		}, true
	}
	if wait := standstill(first, now); wait != nil {
		return Stalled, wait, false
	}
	reported := reportedWait(now.delay)
	if reported != nil && (now.delay.Lasted >= stallAfter || reported.For == string(pipeline.ForParking)) {
		return Stalled, reported, true
	}
	if state, wait := laggingStandby(first, now); wait != nil {
		return state, wait, false
	}
	if reported != nil {
		return Waiting, reported, true
	}
	if now.head.Progress.Spool.Events > 0 {
		return Waiting, &Wait{For: string(pipeline.ForBacklog), Detail: "events wait in the spool", Fix: "none is needed while their number falls"}, true
	}
	if unmoved(first, now) && first.lagBytes() >= unreadWAL && (now.head.ProgressedAt == nil || now.wal.At.Sub(*now.head.ProgressedAt) >= unreadAfter) {
		return Stalled, &Wait{
			For:    "postgres",
			Detail: fmt.Sprintf("the relay waits for Postgres to send %s of WAL", display.FormatBytes(now.lagBytes())),
			Fix:    "a very large transaction is sent only once it is decoded; if there is none, see the logs of Postgres and the relay",
		}, false
	}
	return Healthy, nil, true
}

func unmoved(first, now observation) bool {
	return first.head.Progress.Confirmable == now.head.Progress.Confirmable && first.head.Progress.Next == now.head.Progress.Next
}

// recoveryWait says that a recovery is at work, and what it waits for, if anything.
func recoveryWait(now observation) *Wait {
	if now.delay.For == string(pipeline.ForStandby) {
		return reportedWait(now.delay)
	}
	wait := &Wait{For: "recover", Detail: fmt.Sprintf("a recovery or a backfill is at work, as Postgres process %d", now.holder.PID), Fix: "wait for it to finish"}
	why := reportedWait(now.delay)
	if now.holder.Blocker.Known() {
		why = waitOf(pipeline.WaitOfSession(now.holder))
	}
	if why != nil && why.Cause != "" {
		wait.Cause, wait.Detail, wait.Fix, wait.Seconds = why.Cause, wait.Detail+", but "+why.Detail, why.Fix, why.Seconds
	}
	return wait
}

// blockedWait puts the report of a blocked instance into words.
func blockedWait(block store.Block) *Wait {
	wait := &Wait{For: "relay", Detail: "a relay is running, but is blocked: " + block.Cause, Fix: block.Fix}
	if block.IsGap {
		wait.For = "recover"
	}
	if block.Cause == "" {
		wait.Detail, wait.Fix = "a relay is running, but is blocked", "the line `blocked` in its log gives the cause and the fix"
	}
	return wait
}

func classifyInactive(slotName string, now observation) (State, *Wait) {
	box := preflight.Outbox{Head: now.head, Slot: now.slot, SlotName: slotName}
	pid, gap := now.holder.PID, box.CheckPosition(nil).Err()
	switch {
	// A relay that is blocked by a gap may know more of it, such as the flag that `recover` needs. Its report lasts until
	// its next try, so it counts only while there is a gap.
	case now.block != nil && now.block.IsGap && gap != nil && now.head.State != store.StateReleased:
		return Blocked, blockedWait(*now.block)
	case gap != nil && now.head.State != store.StateNew:
		found := problem.From(gap, "")
		return Blocked, &Wait{For: "recover", Detail: found.Cause, Fix: found.Fix}
	case now.block != nil && !now.block.IsGap:
		return Blocked, blockedWait(*now.block)
	}
	switch {
	case pid != 0 && now.delay.For == string(pipeline.ForStandby):
		return Down, reportedWait(now.delay)
	case pid != 0:
		return Down, &Wait{
			For: "relay", Detail: fmt.Sprintf("no relay is active: Postgres process %d holds the lock, and does not stream", pid),
			Fix: "wait for that cdcrelay command to finish; if it is a relay, its log says what keeps it from starting",
		}
	case now.slot != nil && now.slot.ActivePID != 0:
		return Down, &Wait{
			For: "relay", Detail: fmt.Sprintf("no relay is active: Postgres process %d reads the slot without the relay's lock", now.slot.ActivePID),
			Fix: fmt.Sprintf("stop whatever else reads the slot: SELECT pg_terminate_backend(%d);", now.slot.ActivePID),
		}
	}
	return Down, &Wait{For: "relay", Detail: "no relay is active", Fix: "run `cdcrelay run`; if one is running, its log says what keeps it from starting"}
}

// absentStandby names the awaited slots that nothing reads. Postgres sends no event past them.
func absentStandby(awaited []replication.AwaitedSlot) *Wait {
	var absent, present []string
	for _, slot := range awaited {
		switch {
		case slot.Active:
			present = append(present, slot.Name)
		case slot.Exists:
			absent = append(absent, slot.Name+" (not connected)")
		default:
			absent = append(absent, slot.Name+" (no such slot)")
		}
	}
	if len(absent) == 0 {
		return nil
	}
	return &Wait{
		For: string(pipeline.ForStandby), Cause: event.StandbyBehind, Detail: "Postgres sends no event before a standby in synchronized_standby_slots has it: " + listed(absent),
		Fix: "start the standby; or, if it is gone for good: " + sqltext.SetAndReload("synchronized_standby_slots", strings.Join(present, ",")),
	}
}

// laggingStandby names an awaited standby that still lacks WAL that the primary had at the first observation.
func laggingStandby(first, now observation) (State, *Wait) {
	for _, slot := range now.awaited {
		if slot.Flushed >= first.wal.Flushed {
			continue
		}
		state, how := Waiting, "is"
		if slices.Contains(first.awaited, slot) {
			state, how = Stalled, "stands still"
		}
		return state, &Wait{
			For: string(pipeline.ForStandby), Cause: event.StandbyBehind,
			Detail: fmt.Sprintf("the standby %s, in synchronized_standby_slots, %s %s behind", slot.Name, how, display.FormatBytes(now.wal.BytesAfter(slot.Flushed))),
			Fix:    "mend that standby, or take it off synchronized_standby_slots",
		}
	}
	return "", nil
}

// standstill returns the relay's wait inside Postgres, if its position has not moved since the first observation.
func standstill(first, now observation) *Wait {
	if on, why := pipeline.WaitOfSession(now.holder); on != "" && unmoved(first, now) {
		return waitOf(on, why)
	}
	return nil
}

func waitOf(on pipeline.Wait, obstacle event.Obstacle) *Wait {
	return &Wait{For: string(on), Cause: obstacle.Cause, Detail: obstacle.Detail, Fix: obstacle.Fix}
}

// reportedWait returns what the relay has left in the head, or nil.
func reportedWait(delay store.Delay) *Wait {
	if delay.For == "" {
		return nil
	}
	wait := waitOf(pipeline.Wait(delay.For), delay.Obstacle)
	wait.Seconds = delay.Lasted.Seconds()
	return wait
}

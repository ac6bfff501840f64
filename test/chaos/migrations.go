//go:build servers

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// These faults change the outbox's columns, storage and partitions while the writers go on.
var (
	addColumn         = fault{"add a column, and a header for it", tableLane | relayLane, 1, (*strike).addColumn}
	renameColumn      = fault{"rename a column, and change its setting", tableLane | relayLane, 3, (*strike).renameColumn}
	retypeColumn      = fault{"change a column's type", tableLane, 3, (*strike).retypeColumn}
	rewriteTable      = fault{"rewrite the table", tableLane, 2, (*strike).rewriteTable}
	rewriteInGap      = fault{"drop the slot, and rewrite the table during the recovery", tableLane | postgresLane, 1, (*strike).rewriteInGap}
	truncateTable     = fault{"truncate the table", tableLane, 1, (*strike).truncateTable}
	attachFilled      = fault{"attach a partition with rows in it", tableLane, 3, (*strike).attachFilled}
	dropPartition     = fault{"move to a new partition, and drop the old ones", tableLane, 1, (*strike).dropPartition}
	detachUnderWrite  = fault{"detach a partition concurrently with a slow insert", tableLane, 1, (*strike).detachUnderWrite}
	reattachPartition = fault{"detach a partition, and attach it again", tableLane, 1, (*strike).reattachPartition}
)

// columnFlags are the settings that name the first columns. The topic's and the added ones are templates.
var columnFlags = map[string]string{
	"id": "--id-column", "seq": "--order-column", "aggregateid": "--key-column",
	"type": "--type-column", "payload": "--payload-column", "headers": "--headers-column",
}

// route makes the settings use a column's present name.
func (s *strike) route(first, present string) {
	switch {
	case first == "aggregatetype":
		s.settings.set(first, "--topic", topicPrefix+"{"+present+"}")
	case strings.HasPrefix(first, addedPrefix):
		s.settings.set(first, "--header", first+"="+present)
	default:
		s.settings.set(first, columnFlags[first], present)
	}
}

// maybeStopRelays lets events of the old layout wait in the slot, half of the time.
func (s *strike) maybeStopRelays() {
	if s.random.IntN(2) == 0 {
		s.killRelays()
		s.pause(200, 600)
	}
}

// addColumn lets the writers fill the column only once nothing runs with the old settings, so each event has one right record.
func (s *strike) addColumn() error {
	name := fmt.Sprint(addedPrefix, s.table.nextNumber())
	s.maybeStopRelays()
	if err := s.migrate(fmt.Sprintf("ALTER TABLE outbox ADD %s text", name)); err != nil {
		return err
	}
	s.route(name, name)
	s.killRelays()
	s.pause(100, 200) // The commands that were running are being killed.
	s.table.change(func(l *layout) { l.added = append(l.added, name) })
	s.pause(100, 500)
	return s.restartRelays()
}

func (s *strike) renameColumn() error {
	before := s.table.current()
	columns := append([]string{"payload", "payload", "aggregateid", "aggregatetype", "type", "headers", "id", "seq"}, before.added...)
	first := columns[s.random.IntN(len(columns))]
	present := fmt.Sprint(first, "_", s.table.nextNumber())
	s.maybeStopRelays()
	s.settings.outdated.Store(true)
	if err := s.migrate(fmt.Sprintf("ALTER TABLE outbox RENAME %s TO %s", before.name(first), present)); err != nil {
		return err
	}
	s.table.change(func(l *layout) { l.renamed[first] = present })
	s.pause(200, 1200)
	s.route(first, present)
	s.killRelays()
	s.settings.outdated.Store(false)
	return s.restartRelays()
}

// retypeColumn keeps each value's bytes. The stream spells a bytea differently, so decoding by the wrong type shows.
func (s *strike) retypeColumn() error {
	first, types := "payload", []string{"jsonb", "json", "text", "bytea"}
	if s.random.IntN(3) == 0 {
		first, types = "aggregateid", []string{"text", "varchar(40)", "bytea"}
	}
	from := s.table.types[first]
	types = slices.DeleteFunc(types, func(name string) bool { return name == from })
	to, column := types[s.random.IntN(len(types))], s.table.current().name(first)
	value := column + "::text"
	if from == "bytea" {
		value = "convert_from(" + column + ", 'UTF8')"
	}
	if to == "bytea" {
		value = "convert_to(" + value + ", 'UTF8')"
	}
	s.table.types[first] = to
	return s.migrate(fmt.Sprintf("ALTER TABLE outbox ALTER %s TYPE %s USING %s::%[2]s", column, to, value))
}

func (s *strike) rewriteTable() error {
	if s.random.IntN(2) == 0 {
		s.journal.Print("VACUUM FULL outbox")
		return s.awaitExec("the table is vacuumed", "VACUUM FULL outbox")
	}
	return errors.Join(
		s.migrate("ALTER TABLE outbox DROP IF EXISTS filler, ADD filler uuid DEFAULT gen_random_uuid()"),
		s.migrate("ALTER TABLE outbox ALTER filler SET NOT NULL"))
}

// rewriteInGap aims at the moment between a recovery's snapshot and its read, when a rewritten table looks empty.
func (s *strike) rewriteInGap() error {
	if err := s.dropSlot(); err != nil {
		return err
	}
	s.pause(0, 2000)
	return s.rewriteTable()
}

// proveBypassed waits until the rows that the stream never showed are published. The table has their only copy.
func (s *strike) proveBypassed() error {
	if !s.table.unproven {
		return nil
	}
	s.table.unproven = false
	return s.operator.awaitVerified(s.ctx)
}

// truncateTable also inserts in the same transaction, so that the new storage has rows from the start.
func (s *strike) truncateTable() error {
	if err := s.proveBypassed(); err != nil {
		return err
	}
	defer s.witness.begin(&s.witness.removals)()
	// Nobody else writes this key, so the events need no lock to be in order.
	l, tx := s.table.current(), s.writers.several(slowKey+1, 5)
	return s.migrateWith(tx, "LOCK outbox;"+l.noteRemovalSQL("outbox")+"TRUNCATE outbox;"+l.insertSQL("outbox", strconv.Itoa(l.partition), tx.events))
}

func attachSQL(number int) string {
	return fmt.Sprintf("ALTER TABLE outbox ATTACH PARTITION %s FOR VALUES IN (%d);", partitionName(number), number)
}

func createSQL(number int) string {
	return fmt.Sprintf("CREATE TABLE %s (LIKE outbox INCLUDING ALL);", partitionName(number))
}

// attach makes a table, fills it in a subtransaction and attaches it, all in one transaction.
func (s *strike) attach(reattached bool) (number int, err error) {
	number = s.table.nextNumber()
	tx := s.writers.several(s.random.IntN(keyCount), 1+s.random.IntN(100))
	tx.bypasses, tx.reattached = true, reattached
	fill := s.table.current().insertSQL(partitionName(number), strconv.Itoa(number), tx.events)
	s.table.attached, s.table.unproven = append(s.table.attached, number), true
	// A block with an exception handler is a subtransaction, like a savepoint.
	return number, s.migrateWith(tx, createSQL(number)+"DO $$ BEGIN "+fill+" EXCEPTION WHEN division_by_zero THEN RAISE; END $$;"+attachSQL(number))
}

func (s *strike) attachFilled() error {
	_, err := s.attach(false)
	return err
}

func (s *strike) addPartition() (number int, err error) {
	number = s.table.nextNumber()
	return number, s.migrate(createSQL(number) + attachSQL(number))
}

// dropPartition does not wait for the relay, so the slot may be left with the only copy of the newest rows.
func (s *strike) dropPartition() error {
	next, err := s.addPartition()
	if err := errors.Join(err, s.proveBypassed()); err != nil {
		return err
	}
	l := s.table.current()
	s.table.change(func(l *layout) { l.partition = next })
	s.pause(0, 1000)
	sql := "LOCK outbox;"
	for _, number := range append(s.table.attached, l.partition) {
		name := partitionName(number)
		sql += l.noteRemovalSQL(name)
		if s.random.IntN(2) == 0 {
			sql += "ALTER TABLE outbox DETACH PARTITION " + name + ";"
		}
		sql += "DROP TABLE " + name + ";"
	}
	s.table.attached = nil
	defer s.witness.begin(&s.witness.removals)()
	return s.migrate(sql)
}

// detachUnderWrite makes rows that the stream never shows: those that a running statement inserts once the detach is pending.
func (s *strike) detachUnderWrite() error {
	number, name := s.table.spare, partitionName(s.table.spare)
	var err error
	if s.table.spare, err = s.addPartition(); err != nil {
		return err
	}
	slow := s.writers.several(slowKey+2, 50)
	slow.bypasses, slow.partition = true, fmt.Sprintf("%d + length(pg_sleep(0.02)::text)", number)

	endRemoval := s.witness.begin(&s.witness.removals)
	var writing sync.WaitGroup
	writing.Go(func() {
		if err := s.writers.execute(s.ctx, slow); err != nil {
			s.journal.Print("the slow insert failed: ", err)
		}
	})
	s.pause(200, 600)
	s.journal.Print("detaching ", name)
	// The ids are noted first, because a recovery may give them up before the detach is over.
	err = errors.Join(s.migrate(noteIDsRemovedSQL(slow.events)), s.detachConcurrently(name))
	writing.Wait()
	endRemoval()
	s.table.unproven = true
	if err != nil {
		return err
	}
	if err := s.proveBypassed(); err != nil {
		return err
	}
	return s.migrate("DROP TABLE " + name)
}

func noteIDsRemovedSQL(events []outboxEvent) string {
	var rows []string
	for _, e := range events {
		rows = append(rows, fmt.Sprintf("('%s', now())", e.id))
	}
	return "INSERT INTO removed VALUES " + strings.Join(rows, ", ")
}

// detachConcurrently finishes a detach that another fault has interrupted.
func (s *strike) detachConcurrently(name string) error {
	return await(s.ctx, name+" is detached", func(ctx context.Context) (bool, error) {
		var how string
		err := s.database.pool.QueryRow(ctx, `SELECT coalesce(min(CASE WHEN inhdetachpending THEN 'FINALIZE' ELSE 'CONCURRENTLY' END), '')
			FROM pg_inherits WHERE inhrelid = $1::regclass`, name).Scan(&how)
		if err == nil && how != "" {
			_, err = s.database.pool.Exec(ctx, "ALTER TABLE outbox DETACH PARTITION "+name+" "+how)
		}
		return true, err
	})
}

// reattachPartition brings back rows that were published, and that the ledger may have dropped since. None may be sent again.
func (s *strike) reattachPartition() error {
	number, err := s.attach(true)
	if err := errors.Join(err, s.proveBypassed()); err != nil {
		return err
	}
	endRemoval := s.witness.begin(&s.witness.removals)
	err = s.migrate("ALTER TABLE outbox DETACH PARTITION " + partitionName(number))
	s.pause(500, 4000)
	err = errors.Join(err, s.migrate(attachSQL(number)))
	endRemoval()
	s.table.unproven = true
	return err
}

package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// KeyQuery asks for the events of one key.
type KeyQuery struct {
	// Key is the key column's value, in any spelling that its type reads. Under a JSON key format it may also be the record's
	// key as a consumer prints it.
	Key string
	// OrderColumn orders the pending events, if the outbox has such a column.
	OrderColumn string
	// Limit keeps only that many of the newest events, unless it is 0.
	Limit int
}

// KeyTrace lists the events of one key.
type KeyTrace struct {
	// Key is the key as it was understood, spelled as Postgres prints it.
	Key string `json:"key"`
	// Events are in commit order. Skipped ones come first and pending ones last, since they have no position.
	Events []KeyEvent `json:"events"`
	// More is set if the limit has left out older events.
	More bool `json:"more"`
	// Incomplete says why pending events, and those that the first release published, could not be looked for.
	Incomplete string `json:"incomplete,omitempty"`
	// Unsearched says which other events could not be looked for.
	Unsearched Unsearched `json:"unsearched"`
	// NotOfType is the key column's type, if the key is no value of it.
	NotOfType string `json:"not_of_type,omitempty"`
}

// KeyEvent is one event of a key.
type KeyEvent struct {
	TraceResult
	// HasRow is set if the outbox has a row with the event's id and this key.
	HasRow bool `json:"has_row"`

	payloadChecksum *int32
}

// TraceKey finds the events of a key: in the ledger, the dead letters and the spool by the key's hash, and through the
// outbox's rows where there is no hash. It goes by the key column that the relay last ran with, and needs no routing settings.
// Without an index on that column, or if the key is a member of it, it reads the whole outbox.
func (s *Store) TraceKey(ctx context.Context, head *Head, query KeyQuery) (KeyTrace, error) {
	if head.Routing.KeyColumn == "" {
		return KeyTrace{}, problem.New(problem.Usage, "this relay's events have no key, because it runs without --key-column").
			WithFix("look for an event by its id")
	}
	if !utf8.ValidString(query.Key) || strings.ContainsRune(query.Key, 0) {
		return KeyTrace{}, problem.New(problem.Usage, "the key is not text").WithFix(`write the bytes of a bytea key in hex, such as \x00ff`)
	}
	tables, err := s.presentTables(ctx, head)
	if err != nil {
		return KeyTrace{}, err
	}
	search, oids := keySearch{Store: s, head: head, KeyQuery: query}, map[uint32]event.Label{}
	for _, record := range head.PresentTables() {
		oids[record.OID] = record.Label
	}
	for _, table := range tables {
		if table.Column(head.Routing.IDColumn) != nil && table.Column(head.Routing.KeyColumn) != nil && (table.Readable && !table.RowSecurity || !head.Several()) {
			search.tables = append(search.tables, keyedTable{table, NewOutboxTable(table, oids[table.OID], head.Routing.IDColumn, head.Where)})
		}
	}
	search.complete = len(search.tables) == len(tables) && (len(tables) > 0 || head.Several())
	found, err := search.run(ctx, query.Key)
	if err != nil || len(found.Events) > 0 {
		return found, err
	}
	// The text is taken for a record's key only now, because a column can hold a key that looks like JSON.
	isBytea := len(search.tables) > 0 && search.tables[0].Column(head.Routing.KeyColumn).BaseType == "bytea"
	if inColumn, ok := head.Routing.KeyInColumn(query.Key, isBytea); ok {
		return search.run(ctx, inColumn)
	}
	return found, nil
}

// presentTables finds a relay's only table by its name, and those of a relay of several by their records.
func (s *Store) presentTables(ctx context.Context, head *Head) ([]*replication.Table, error) {
	if !head.Several() {
		table, err := replication.InspectTable(ctx, s.conn, head.Table)
		if table == nil {
			return nil, err
		}
		return []*replication.Table{table}, nil
	}
	var oids []uint32
	for _, record := range head.PresentTables() {
		oids = append(oids, record.OID)
	}
	return replication.InspectByOID(ctx, s.conn, oids...)
}

type keySearch struct {
	*Store
	KeyQuery
	head *Head
	// tables leaves out any that is gone, cannot be read, or lacks the id or the key column. Then it is not complete.
	tables   []keyedTable
	complete bool
}

type keyedTable struct {
	*replication.Table
	rows OutboxTable
}

func (k keySearch) run(ctx context.Context, typed string) (found KeyTrace, err error) {
	var rowsSQL string
	if found.Key, rowsSQL, err = k.keyedRows(ctx, typed); err != nil {
		return found, err
	}
	switch {
	case !k.complete && k.head.Several():
		found.Incomplete = "some of the tables cannot be read, or lack the id or the key column that the relay last ran with"
	case !k.complete:
		found.Incomplete = fmt.Sprintf("the outbox %s is gone, or no longer has the id and key columns that the relay last ran with", k.head.Table)
	case rowsSQL == noRowsSQL && len(k.tables) > 0:
		found.NotOfType = k.tables[0].Column(k.head.Routing.KeyColumn).BaseType
	}
	// This is read first, so that a relay which catches up during the search still counts as behind.
	if found.Unsearched, err = k.Unsearched(ctx); err != nil {
		return found, err
	}
	err = k.atomically(ctx, func() error {
		// The planner takes each entry to list ten events, and could read the ledger once for each row.
		if _, err := k.conn.Exec(ctx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;"+hashJoinsOnly+"SET LOCAL enable_mergejoin = off"); err != nil {
			return err
		}
		if found.Events, err = k.newestEvents(ctx, found.Key, rowsSQL); err != nil {
			return err
		}
		if found.More = k.Limit > 0 && len(found.Events) > k.Limit; found.More {
			found.Events = found.Events[:k.Limit]
		}
		slices.Reverse(found.Events)
		found.Events, err = k.withoutOtherKeys(ctx, found.Key, found.Events)
		return err
	})
	if err != nil {
		return found, fmt.Errorf("looking for the key: %w", err)
	}
	return found, nil
}

// noRowsSQL stands in for the query of keyedRows where no row can have the key.
const noRowsSQL = "SELECT NULL::text AS id, NULL::xid AS xmin, 0::bigint AS rank WHERE false"

// keyedRows returns the key as Postgres prints it, and a query for the outbox's rows whose key is $2.
func (k keySearch) keyedRows(ctx context.Context, typed string) (key, rowsSQL string, err error) {
	source, key := k.head.Routing.Key(), typed
	var queries []string
	for _, table := range k.tables {
		printed, condition, err := k.keyCondition(ctx, table.Table, source, typed)
		if err != nil {
			return key, noRowsSQL, err
		}
		if len(queries) == 0 {
			key = printed
		}
		if condition == "" {
			continue // The ledger may still have the key, from before a change of the column's type.
		}
		if condition += " AND " + table.rows.filterSQL(); source.Member != "" {
			exact, err := narrowToMember(ctx, k.conn, table.Name, source, "$1::text[] IS NULL AND "+condition, nil, key)
			if err != nil {
				return key, noRowsSQL, err
			}
			condition += " AND " + exact
		}
		order := "age(o.xmin) DESC"
		if table.Column(k.OrderColumn) != nil {
			order = "o." + sqltext.Identifier(k.OrderColumn) + ", " + order
		} else if table.rows.HasIntegerIDs() {
			order = "o." + sqltext.Identifier(table.rows.IDColumn)
		}
		queries = append(queries, fmt.Sprintf(`SELECT (%s) COLLATE "default" AS id, o.xmin, row_number() OVER (ORDER BY %s, o.ctid) AS rank FROM %s o WHERE %s`,
			table.rows.idTextSQL(), order, table.Name, condition))
	}
	if len(queries) == 0 {
		return key, noRowsSQL, nil
	}
	return key, unionSQL(queries), nil
}

// keyCondition returns the key as Postgres prints it, and the condition on a row o that its key is $2, as keyArgument
// spells it. The condition is "" if the column cannot hold the key. For a member it holds for other rows too, until
// narrowToMember has added to it. Call it outside a transaction.
func (s *Store) keyCondition(ctx context.Context, table *replication.Table, source route.Reference, typed string) (key, condition string, err error) {
	if source.Member != "" {
		return typed, mayHaveMemberSQL(source.Column), nil
	}
	column := table.Column(source.Column)
	name := "o." + sqltext.Identifier(column.Name)
	// Two spellings that the type calls equal, as citext does, are still two keys to Kafka. So the text decides, and the
	// type's own operator is there for an index.
	condition = "pg_catalog.concat(" + name + `) COLLATE "C" = $2 AND ` + name + " IS NOT NULL"

	var declared string
	err = s.conn.QueryRow(ctx, "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = $1 AND attname = $2", table.OID, column.Name).Scan(&declared)
	if err != nil {
		return "", "", err
	}
	// The declared type pads a char(n) and gives a numeric its scale. It can also cut or round, which would make another key.
	var fits bool
	err = s.conn.QueryRow(ctx, fmt.Sprintf("SELECT concat($1::text::%[1]s), $1::text::%[1]s::%[2]s %[3]s $1::text::%[2]s", declared, column.BaseType, column.Equals), typed).Scan(&key, &fits)
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil && fits:
		condition = fmt.Sprintf("%[1]s::%[2]s %[3]s $2::text::%[2]s AND %[4]s", name, column.BaseType, column.Equals, condition)
	case refused && refusal.Code == pgerrcode.UndefinedFunction: // The type, such as json, has no equality.
		key = typed
	case refused && pgerrcode.IsDataException(refusal.Code) && strings.TrimSpace(typed) != typed:
		// Some types, such as uuid, do not read the spaces that come with a pasted key.
		return s.keyCondition(ctx, table, source, strings.TrimSpace(typed))
	case err == nil, refused && (pgerrcode.IsDataException(refusal.Code) || pgerrcode.IsIntegrityConstraintViolation(refusal.Code)):
		return typed, "", nil
	default:
		return "", "", err
	}
	return key, condition, nil
}

// newestEvents returns the key's events, newest first, and one more than the limit.
func (k keySearch) newestEvents(ctx context.Context, key, rowsSQL string) ([]KeyEvent, error) {
	var limit *int
	if k.Limit > 0 {
		limit = new(k.Limit + 1)
	}
	// A dead letter has its row's values, which decide. Those of the first release have no hash. For a member, the hash decides.
	var wholeColumn string
	if k.head.Routing.KeyMember == "" {
		wholeColumn = k.head.Routing.KeyColumn
	}
	const parkedHasKey = ` AND coalesce(key_hash, $3) = $3 AND coalesce(
		row_values[array_position(column_names, $4)] = convert_to($2, 'UTF8'), key_hash = $3)`
	// A row can have the key although its event was parked without one, as when the stream lacked a generated column.
	const parkedOfRest = ` AND event_id IN (SELECT id FROM rest) AND (key_hash IS NOT NULL OR key IS NULL)`
	// Looking for ids reads far more of the ledger than looking for a hash, so it is done only if some rows are left over.
	const entriesOfRest = `cdcrelay.ledger JOIN (
		SELECT seq, array_agg(place) AS places FROM (
			SELECT seq, unnest(ids) AS id, generate_series(1, cardinality(ids)) AS place
			FROM (SELECT seq, ids[:] FROM cdcrelay.ledger WHERE slot = $1 AND EXISTS (SELECT FROM rest) OFFSET 0) unpacked
		) line WHERE id IN (SELECT id FROM rest) GROUP BY seq
	) listing USING (seq) WHERE slot = $1`
	rows, _ := k.conn.Query(ctx, `
		WITH keyed AS MATERIALIZED (`+rowsSQL+`),
		settled AS MATERIALIZED (
			`+tracedLinesSQL("array_positions(key_hashes, $3)", "cdcrelay.history WHERE slot = $1 AND $3::bigint = ANY (key_hashes)")+`
			UNION ALL `+tracedParkedSQL+parkedHasKey+`
		),
		by_hash AS MATERIALIZED (TABLE settled UNION ALL `+tracedSpooledSQL("array_positions(key_hashes, $3)", "$3 = ANY (key_hashes)")+`),
		rest AS MATERIALIZED (SELECT * FROM keyed WHERE NOT EXISTS (SELECT FROM by_hash WHERE by_hash.id = keyed.id)),
		by_id AS MATERIALIZED (`+tracedLinesSQL("places", entriesOfRest)+` UNION ALL `+tracedParkedSQL+parkedOfRest+`),
		found AS (
			SELECT by_hash.*, o.id IS NOT NULL AS has_row, NULL::bigint AS rank, NULL::text AS remark
			FROM by_hash LEFT JOIN (SELECT DISTINCT id FROM keyed) o USING (id)
			UNION ALL
			SELECT l.*, true, o.rank, CASE WHEN status = 'published' AND age(o.xmin) BETWEEN 0 AND age(l.recorded_by::xid) - 1
				THEN 'found through its row, which has been written since; the event may have had another key' END
			FROM by_id l JOIN rest o USING (id) WHERE coalesce(key_hash, 0) = 0
			UNION ALL
			SELECT id, CASE WHEN listed.id IS NULL THEN 'pending' ELSE 'unknown' END, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
				true, rank, CASE
					WHEN listed.parked THEN 'this row has the key, but the event that is parked under its id has another'
					WHEN listed.id IS NOT NULL THEN 'this row has the key, but the event that was published under its id had another'
					WHEN NOT $5 OR NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND wal_status <> 'lost' AND confirmed_flush_lsn IS NOT NULL)
					THEN 'the slot cannot deliver it; it waits for cdcrelay recover' END
			FROM rest LEFT JOIN (
				SELECT id, bool_or(coalesce(key_hash, 0) = 0) AS unhashed, bool_or(status = 'parked') AS parked FROM by_id GROUP BY id
			) listed USING (id) WHERE unhashed IS NOT TRUE
		)
		SELECT `+traceColumnsSQL+`, CASE WHEN has_row AND doubt.event_id IS NOT NULL THEN $6 ELSE remark END, has_row, payload_checksum
		FROM found LEFT JOIN (SELECT event_id COLLATE "default" FROM cdcrelay.doubts WHERE slot = $1) doubt ON doubt.event_id = id
		ORDER BY status = 'skipped', epoch DESC NULLS FIRST, lsn DESC, index DESC, rank DESC LIMIT $7`,
		pgx.QueryExecModeDescribeExec, k.slot, keyArgument(k.head.Routing.Key(), key), event.HashKey([]byte(key)), wholeColumn,
		k.head.State == StateReady && (k.head.Several() || k.complete && k.tables[0].OID == k.head.TableOID), inDoubtDetail, limit)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (e KeyEvent, err error) {
		var remark *string
		err = row.Scan(&e.ID, &e.Status, &e.LSN, &e.CommittedAt, &e.RecordedAt, &e.Topic, &e.Detail, &e.Partition, &e.Offset,
			&remark, &e.HasRow, &e.payloadChecksum)
		e.Detail = cmp.Or(e.Detail, remark)
		return e, err
	})
}

// withoutOtherKeys looks at the events that have the key's hash, but whose rows have another key. If such a row still holds
// what was published, the two keys share a hash, and the event is dropped. Otherwise the row has changed since, and the
// event is the key's. Where the row is gone, the hash is all the evidence that there is.
func (k keySearch) withoutOtherKeys(ctx context.Context, key string, events []KeyEvent) ([]KeyEvent, error) {
	var ids []string
	for _, e := range events {
		if !e.HasRow {
			ids = append(ids, e.ID)
		}
	}
	others := map[string]otherRow{}
	for _, table := range k.tables {
		if err := k.readOtherRows(ctx, table, table.rows.possibleIDs(table.rows.ownIDs(ids)), others); err != nil {
			return nil, err
		}
	}
	own, hash := events[:0], event.HashKey([]byte(key))
	for _, e := range events {
		if row, found := others[e.ID]; found {
			if row.hash == hash || e.payloadChecksum != nil && uint32(*e.payloadChecksum) == row.checksum {
				continue
			}
			e.Detail = cmp.Or(e.Detail, new("the row that has this id now has another key"))
		}
		own = append(own, e)
	}
	return own, nil
}

// otherRow is what the ledger would list for a row, if that were published now.
type otherRow struct {
	hash     event.KeyHash
	checksum uint32
}

// readOtherRows adds a table's rows with these ids, which have no label, to a map by their listed ids.
func (k keySearch) readOtherRows(ctx context.Context, table keyedTable, ids []string, others map[string]otherRow) error {
	if len(ids) == 0 {
		return nil
	}
	list, err := textArray(k.conn, ids)
	if err != nil {
		return err
	}
	routing, outbox, payload := k.head.Routing, table.rows, "NULL"
	if table.Column(routing.PayloadColumn) != nil {
		payload = "o." + sqltext.Identifier(routing.PayloadColumn)
	}
	reader, path := rowReader{conn: k.conn, extra: 1}, routing.KeyMember.Path()
	return reader.each(ctx, func(row event.Event, extra [][]byte) error {
		rowKey := keyOf(row, path)
		others[string(extra[0])] = otherRow{event.HashKey(rowKey), event.PayloadChecksum(rowKey, row.Values[1])}
		return nil
	}, fmt.Sprintf("SELECT o.%s AS key, %s AS payload, %s FROM %s o WHERE %s ANY ($1::text[]::%s[])",
		sqltext.Identifier(routing.KeyColumn), payload, outbox.idTextSQL(), outbox.Table, outbox.idEqualsSQL("o"), outbox.IDType), list)
}

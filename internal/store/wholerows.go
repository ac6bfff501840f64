package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// allRowsSQL selects the whole of every row w.
func (r OutboxTable) allRowsSQL() string {
	return fmt.Sprintf("SELECT %s FROM %s w", cmp.Or(r.columns, "*"), r.Table)
}

// printedColumns returns the layout of each of the snapshot's tables, and a select list that turns each value of its row
// "whole" into text. The lists are equally long, so that one query can read all the tables.
//
// A copy that kept the values in their own types could not be read once a migration had dropped such a type, and would
// show an enum's labels as they are later.
func (v *Snapshot) printedColumns(ctx context.Context) (layouts []*event.Layout, lists []string, err error) {
	if v.layouts == nil {
		if v.layouts, err = v.describe(ctx); err != nil {
			return nil, nil, err
		}
	}
	width := 0
	for _, layout := range v.layouts {
		width = max(width, len(layout.Columns))
	}
	for _, layout := range v.layouts {
		values := slices.Repeat([]string{"NULL::text"}, width)
		for i, column := range layout.Columns {
			// Unlike a cast, concat calls the type's output function. Unlike IS NULL, num_nulls does not look inside a composite.
			printed := "CASE WHEN num_nulls(whole.%[1]s) = 0 THEN concat(whole.%[1]s) END"
			if len(v.layouts) > 1 {
				printed += ` COLLATE "C"`
			} else if column.Type == pgtype.ByteaOID {
				printed = "whole.%s::bytea" // Its text would be twice as large. The cast takes off any domain.
			}
			values[i] = fmt.Sprintf(printed, sqltext.Identifier(column.Name))
		}
		lists = append(lists, strings.Join(values, ", "))
	}
	return v.layouts, lists, nil
}

func (v *Snapshot) describe(ctx context.Context) (layouts []*event.Layout, err error) {
	for _, table := range v.tables {
		described, err := v.tx.Conn().PgConn().Prepare(ctx, "", table.allRowsSQL(), nil)
		if err != nil {
			return nil, fmt.Errorf("reading the columns of %s: %w", table.Table, err)
		}
		layout := &event.Layout{Label: table.Label}
		for _, field := range described.Fields {
			layout.Columns = append(layout.Columns, event.Column{Name: field.Name, Type: field.DataTypeOID})
		}
		layouts = append(layouts, layout)
	}
	return layouts, nil
}

// rowsAtSQL joins each address (u.number, u.part, u.place) with its row's printed values, as "printed". Sorts and joins with
// the ledger handle only addresses, so that no payload spills to temporary files. The reader is for a query that selects
// printed.*, some extra values, and then u.number.
func (v *Snapshot) rowsAtSQL(ctx context.Context, extra int) (_ string, _ rowReader, err error) {
	layouts, lists, err := v.printedColumns(ctx)
	if err != nil {
		return "", rowReader{}, err
	}
	queries := []string{"SELECT WHERE false"}
	if len(lists) > 0 {
		queries = make([]string, len(lists))
	}
	for i, table := range v.tables {
		queries[i] = fmt.Sprintf("SELECT %s FROM (%s WHERE u.number = %d AND w.ctid = u.place AND w.tableoid = u.part AND %s OFFSET 0) whole",
			lists[i], table.allRowsSQL(), i, table.onlySQL())
	}
	return "LATERAL (" + unionSQL(queries) + ") printed", rowReader{conn: v.tx.Conn(), extra: extra + 1, layouts: layouts}, nil
}

// eachWithID visits the rows that have one of these listed ids, each with its id's index, in the order of those.
func (v *Snapshot) eachWithID(ctx context.Context, wanted []string, visit func(i int, row event.Event) error) error {
	find, byTable := v.tables.Finder(), make([][]int, len(v.tables))
	for i, id := range wanted {
		if number := find(id); number >= 0 {
			byTable[number] = append(byTable[number], i)
		}
	}
	layouts, lists, err := v.printedColumns(ctx)
	if err != nil {
		return err
	}
	// The ids of each table are a slice of one argument. indexes has the index in wanted of each.
	var ids, indexes, queries []string
	for number, table := range v.tables {
		own := make([]string, len(byTable[number]))
		for at, i := range byTable[number] {
			own[at] = wanted[i][len(table.Label.Prefix()):]
		}
		castable, err := table.castableIDs(ctx, v.tx.Conn(), own)
		if err != nil {
			return err
		}
		if len(castable) == 0 {
			continue
		}
		before := len(ids)
		for at, id := range own {
			if taken := len(ids) - before; taken < len(castable) && castable[taken] == id {
				ids, indexes = append(ids, id), append(indexes, strconv.Itoa(byTable[number][at]))
			}
		}
		queries = append(queries, fmt.Sprintf(`SELECT %s, u.place AS cdcrelay_place, ($2::integer[])[%d + u.place] AS cdcrelay_index, %d
			FROM unnest(($1::text[])[%d:%d]::%s[]) WITH ORDINALITY u (id, place) JOIN %s whole ON %s u.id`,
			lists[number], before, number, before+1, len(ids), table.IDType, table.Table, table.idEqualsSQL("whole")))
	}
	if len(queries) == 0 {
		return nil
	}
	order := " ORDER BY cdcrelay_index"
	if len(queries) == 1 {
		order = " ORDER BY cdcrelay_place" // The rows come in this order anyway, which saves sorting their payloads.
	}
	list, err := textArray(v.tx.Conn(), ids)
	if err != nil {
		return err
	}
	reader := rowReader{conn: v.tx.Conn(), extra: 3, layouts: layouts}
	return reader.each(ctx, func(row event.Event, extra [][]byte) error {
		i, err := strconv.Atoi(string(extra[1]))
		if err != nil {
			return err
		}
		return visit(i, row)
	}, unionSQL(queries)+order, list, []byte("{"+strings.Join(indexes, ",")+"}"))
}

// EachWithID visits the rows that have one of the ids.
func (v *Snapshot) EachWithID(ctx context.Context, ids []string, visit func(id string, row event.Event) error) error {
	return v.eachWithID(ctx, ids, func(i int, row event.Event) error { return visit(ids[i], row) })
}

// EachRowOf visits the ids in order, each with its row as the table has it now, or nil if the row is gone.
// A row has no position and no time.
func (v *Snapshot) EachRowOf(ctx context.Context, wanted []string, visit func(i int, row *event.Event) error) error {
	next := 0
	goneBefore := func(end int) error {
		for ; next < end; next++ {
			if err := visit(next, nil); err != nil {
				return err
			}
		}
		return nil
	}
	err := v.eachWithID(ctx, wanted, func(i int, row event.Event) error {
		if i < next {
			return nil // A second row with the same id is not the event.
		}
		if err := goneBefore(i); err != nil {
			return err
		}
		next++
		return visit(i, &row)
	})
	if err != nil {
		return err
	}
	return goneBefore(len(wanted))
}

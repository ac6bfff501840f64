package route

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

const modelOID = 20000

// modelTable is a table that a test migrates, with the History of a relay that looks at it now and then.
type modelTable struct {
	attributes []event.Attribute
	history    History
	now        event.Position
}

func newModelTable(names ...string) *modelTable {
	table := &modelTable{history: History{Table: modelOID}}
	for _, name := range names {
		table.add(name)
	}
	return table
}

func (m *modelTable) add(name string) {
	m.attributes = append(m.attributes, event.Attribute{Name: name})
}

// column returns nil if the table has no such column.
func (m *modelTable) column(name string) *event.Attribute {
	if i := slices.IndexFunc(m.attributes, func(a event.Attribute) bool { return a.Name == name && !a.Dropped }); i >= 0 {
		return &m.attributes[i]
	}
	return nil
}

// observe is a start of the relay with these settings, and the look that follows it.
func (m *modelTable) observe(settings Settings) {
	m.now.LSN++
	m.history = m.history.Observe(Settings{}, m.attributes, m.now).Observe(settings, m.attributes, m.now)
}

// insert returns a row with these values by column name, and NULL in the other columns.
func (m *modelTable) insert(values map[string]string) event.Event {
	m.now.LSN++
	e := event.Event{Position: m.now, Layout: &event.Layout{Table: modelOID}}
	for _, attribute := range m.attributes {
		if attribute.Dropped || attribute.Generated {
			continue
		}
		var value []byte
		if text, given := values[attribute.Name]; given {
			value = []byte(text)
		}
		e.Layout.Columns = append(e.Layout.Columns, event.Column{Name: attribute.Name, Type: pgtype.TextOID})
		e.Values = append(e.Values, value)
	}
	return e
}

// router sees the table as it is now.
func (m *modelTable) router(t *testing.T, settings Settings) *Router {
	m.observe(Settings{})
	router := newRouter(t, settings)
	router.SetTables(false, Table{History: m.history})
	return router
}

// migrate makes one random change. It drops none of the columns whose numbers are in keep.
func (m *modelTable) migrate(random *rand.Rand, keep []int, newName func() string) {
	i, other := random.IntN(len(m.attributes)), &m.attributes[random.IntN(len(m.attributes))]
	switch column := &m.attributes[i]; random.IntN(7) {
	case 0, 1:
		m.add(newName())
	case 2:
		m.attributes = append(m.attributes, event.Attribute{Name: newName(), Generated: true})
	case 3:
		column.Dropped = column.Dropped || !slices.Contains(keep, i+1)
	case 4, 5:
		column.Name = newName()
	case 6:
		if !column.Dropped && !other.Dropped {
			column.Name, other.Name = other.Name, column.Name
		}
	}
}

// This is no proof. With a drop and a swap of names that are both unseen, a row can fit other columns better than
// its own, and nothing in the stream tells. A much longer search finds a few such histories.
func TestRandomMigrationsGiveTheRightValuesOrPark(t *testing.T) {
	for _, test := range []struct {
		name string
		// looksEvery is the average number of migrations from one look at the catalog to the next.
		looksEvery int
		// maxParked is the share of rows that may be parked.
		maxParked float64
	}{{"every migration is seen", 1, 0}, {"some are seen", 4, 0.005}, {"none is seen", 1 << 30, 0.005}} {
		t.Run(test.name, func(t *testing.T) {
			rows, parked := 0, 0
			for seed := range uint64(3000) {
				random := rand.New(rand.NewPCG(seed, 1))
				table, names := newModelTable("c1", "c2", "c3", "c4", "c5", "c6"), 6
				newName := func() string { names++; return fmt.Sprint("c", names) }
				routed := random.Perm(6)[:3]
				for i := range routed {
					routed[i]++
				}
				settings := func() Settings {
					name := func(i int) string { return table.attributes[routed[i]-1].Name }
					return Settings{Topic: "t", IDColumn: name(0), KeyColumn: name(1), PayloadColumn: name(2)}
				}
				table.observe(settings())
				var waiting []event.Event
				for range 8 {
					s := settings()
					values := map[string]string{}
					for _, attribute := range table.attributes {
						values[attribute.Name] = "other"
					}
					values[s.IDColumn], values[s.KeyColumn], values[s.PayloadColumn] = "id", "key", "payload"
					waiting = append(waiting, table.insert(values))
					table.migrate(random, routed, newName)
					if random.IntN(test.looksEvery) == 0 {
						table.observe(settings())
					}
				}
				router := table.router(t, settings())
				for _, e := range waiting {
					record := mustRoute(t, router, e)
					rows++
					if record.Fault != nil {
						parked++
					} else if got := fmt.Sprintf("%s %s %s", record.ID, record.Key, record.Value); got != "id key payload" {
						t.Errorf("seed %d: the row %v gave %q under %+v; the table is %v", seed, e.Layout.Columns, got, routed, table.attributes)
					}
				}
			}
			t.Logf("%d of %d rows were parked", parked, rows)
			if float64(parked) > test.maxParked*float64(rows) {
				t.Errorf("%d of %d rows were parked", parked, rows)
			}
		})
	}
}

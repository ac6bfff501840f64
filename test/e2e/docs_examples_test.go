//go:build servers

package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/examples/inbox"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// exampleProgram is one of examples/, built and set up as its README says.
type exampleProgram struct {
	*Rig
	path, topic string
}

func setUpExample(t *testing.T, name, aggregateType string) exampleProgram {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if out, err := exec.Command("go", "build", "-o", path, "cdcrelay/examples/"+name).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	r := New(t, Options{KafkaLink: true})
	r.Exec(repositoryFile(t, "examples/inbox/inbox.sql") + repositoryFile(t, "examples/"+name+"/schema.sql"))
	r.MustRun("init")
	return exampleProgram{r, path, r.CreateTopic(aggregateType, 3, nil)}
}

func (e exampleProgram) start(args ...string) *Process {
	e.T.Helper()
	cmd := exec.Command(e.path, append([]string{"-topic", e.topic}, args...)...)
	cmd.Env = e.Command().Env
	return e.StartCommand(cmd)
}

func (e exampleProgram) waitRows(table string, want int) {
	e.T.Helper()
	count := func() int { return Value[int](e.Rig, `SELECT count(*) FROM `+table) }
	Eventually(e.T, fmt.Sprintf("%d rows in %s", want, table), func() bool { return count() >= want })
	if got := count(); got != want {
		e.T.Fatalf("%s has %d rows, want %d", table, got, want)
	}
}

// waitConsumed waits until each group has committed the ends of the topic.
func (e exampleProgram) waitConsumed(groups ...string) {
	e.T.Helper()
	for _, group := range groups {
		Eventually(e.T, group+" has read everything", func() bool {
			lags, err := e.Admin.Lag(e.T.Context(), e.topic+"."+group)
			lag := lags[e.topic+"."+group].Lag
			return err == nil && lags.Ok() && len(lag[e.topic]) == 3 && lag.Total() == 0
		})
	}
}

// licenceSite is the form's URL.
type licenceSite string

// page is the body of a successful answer, and otherwise says what went wrong.
func (licenceSite) page(response *http.Response, err error) string {
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // Callers look for what must be in it.
	return response.Status + "\n" + string(body)
}

func (s licenceSite) get(path string) string { return s.page(http.Get(string(s) + path)) }

// apply clicks three times at once, and returns the one reference.
func (s licenceSite) apply(t *testing.T) string {
	t.Helper()
	token := regexp.MustCompile(`name="submission" value="(\w+)"`).FindStringSubmatch(s.get("/"))[1]
	form := url.Values{"submission": {token}, "name": {"Personal Name"}, "email": {"personal@example.com"}}
	pages := make([]string, 3)
	var clicks sync.WaitGroup
	for i := range pages {
		clicks.Go(func() { pages[i] = s.page(http.PostForm(string(s)+"/applications", form)) })
	}
	clicks.Wait()
	findReference := regexp.MustCompile(`LIC-[A-Z2-7]{12}`).FindString
	reference := findReference(pages[0])
	if reference == "" || findReference(pages[1]) != reference || findReference(pages[2]) != reference {
		t.Fatalf("one form was answered with %q", pages)
	}
	return reference
}

func TestLicenceExampleAcceptsApplicationsWhateverIsDown(t *testing.T) {
	t.Parallel()
	e := setUpExample(t, "licence", "licence")
	port, err := stack.FreePort()
	Must(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	site := licenceSite("http://" + address)
	e.start("-listen", address, "web")
	e.StartRelay()
	cases := e.start("cases")
	for _, role := range []string{"feed", "notifications", "status"} {
		e.start(role)
	}
	Eventually(t, "the form is served", func() bool { return strings.HasPrefix(site.get("/"), "200") })
	shows := func(reference, state string) {
		t.Helper()
		Eventually(t, reference+" is "+state, func() bool { return strings.Contains(site.get("/applications/"+reference), state) })
	}
	first := site.apply(t)
	shows(first, "in review")

	cases.Stop()
	withoutCases := site.apply(t)
	e.waitRows("notifications", 2)
	e.waitRows("feed", 3)
	shows(withoutCases, "received")

	e.KafkaLink.Refuse()
	withoutKafka := site.apply(t)
	shows(withoutKafka, "received")
	shows(first, "in review")
	e.Exec(`ALTER TABLE notifications ADD CONSTRAINT refused CHECK (reference <> '` + withoutKafka + `')`)
	e.KafkaLink.Heal()
	e.start("cases")
	for _, reference := range []string{withoutCases, withoutKafka, site.apply(t)} {
		shows(reference, "in review")
	}
	e.waitConsumed("cases", "feed", "notifications")
	for table, rows := range map[string]int{"applications": 4, "cases": 4, "feed": 8, "notifications": 3} {
		e.waitRows(table, rows)
	}

	var dead []string
	for _, record := range e.Records() {
		if want := `{"reference": "` + string(record.Key) + `"}`; string(record.Value) != want {
			t.Errorf("an event holds %s, want %s", record.Value, want)
		}
		if record.Topic != e.topic {
			dead = append(dead, record.Topic+" "+string(record.Key))
		}
	}
	if want := []string{e.topic + ".notifications.dead " + withoutKafka}; !slices.Equal(slices.Compact(dead), want) {
		t.Errorf("the dead letters are %q, want %q", dead, want)
	}
	e.Exec(`ALTER TABLE notifications DROP CONSTRAINT refused`)
	e.MustRun("replay", "--from", "earliest")
	e.waitConsumed("notifications")
	e.waitRows("notifications", 4)
}

func TestHospitalExampleBillsEachDischargeOnce(t *testing.T) {
	t.Parallel()
	e := setUpExample(t, "hospital", "patient")
	// The consumers go straight to Kafka, so that only the relay's link breaks.
	e.Env["CDCRELAY_BROKERS"] = e.Kafka.Addr()
	e.start("billing")
	e.start("lab")
	const eventsInRound = 8
	round := func() {
		var wards []*Process
		for n := range eventsInRound {
			wards = append(wards, e.start([]string{"order", "discharge"}[n%2], fmt.Sprint("patient-", n/4), fmt.Sprint("detail-", n)))
		}
		for _, ward := range wards {
			if result := ward.WaitExit(Patience); result.Code != 0 {
				t.Fatal(result.Stderr)
			}
		}
	}
	relay := e.StartRelay("--brokers", e.KafkaLink.Addr())
	round()
	e.Rig.WaitPublished(eventsInRound)
	e.KafkaLink.LoseResponses()
	round()
	e.WaitRecords(eventsInRound + 1)
	relay.Kill()
	round()
	e.StartRelay()
	e.Rig.WaitPublished(3 * eventsInRound)
	e.MustRun("replay", "--from", "earliest")
	e.waitConsumed("billing", "lab")

	records := e.Records()
	originals := len(slices.DeleteFunc(slices.Clone(records), func(record *kgo.Record) bool { return Header(record, "replay") != "" }))
	if originals <= 3*eventsInRound || len(records)-originals != 3*eventsInRound {
		t.Errorf("of %d records %d are not replayed, want duplicates from both the kill and the replay", len(records), originals)
	}
	for table, kind := range map[string]string{"bills": "PatientDischarged", "lab_queue": "LabTestOrdered"} {
		got := Column[string](e.Rig, `SELECT patient || ' ' || entry FROM `+table+` ORDER BY patient, number`)
		want := Column[string](e.Rig, `SELECT patient || ' ' || entry FROM chart WHERE kind = $1 ORDER BY patient, entry`, kind)
		if !slices.Equal(got, want) || len(want) != 3*eventsInRound/2 {
			t.Errorf("%s has %q, want %q", table, got, want)
		}
	}
}

func TestInboxExampleTellsTablesWithTheSameIDsApart(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	r.Exec(repositoryFile(t, "examples/inbox/inbox.sql"))
	r.MustRun("init")
	r.StartRelay()
	r.write("", "tenant_a", "tenant_b")
	r.WaitPublished(2)
	r.Replay("--from", "earliest")
	r.write("", "tenant_a")

	pool, err := pgxpool.New(t.Context(), r.Postgres.URL(r.Name))
	Must(t, err)
	defer pool.Close()
	ctx, stop := context.WithTimeout(t.Context(), Patience)
	defer stop()
	var applied []string
	Must(t, inbox.Consumer{
		Group: r.Topic("group"), Brokers: []string{r.Kafka.Addr()}, Topic: r.Topic("order"), DB: pool,
		Handle: func(_ context.Context, _ pgx.Tx, _ string, payload []byte) error {
			if applied = append(applied, string(payload)); string(payload) == "event 2" {
				stop()
			}
			return nil
		},
	}.Run(ctx))
	if want := []string{"event 0", "event 1", "event 2"}; !slices.Equal(applied, want) {
		t.Errorf("the consumer applied %q, want %q", applied, want)
	}
}

//go:build servers

package e2e

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

// doctorFindings also holds the exit code against them.
func doctorFindings(r *Rig, flags ...string) []inspect.Finding {
	r.T.Helper()
	result := r.Run(append([]string{"doctor", "--json"}, flags...)...)
	var report struct {
		OK       bool
		Findings []inspect.Finding
	}
	Must(r.T, json.Unmarshal([]byte(result.Stdout), &report))
	failed := slices.ContainsFunc(report.Findings, func(f inspect.Finding) bool { return f.Severity == inspect.Failure })
	if want := map[bool]int{false: 0, true: 1}[failed]; result.Code != want || report.OK == failed {
		r.T.Fatalf("doctor exited with %d, want %d:\n%s", result.Code, want, result.Stdout)
	}
	return report.Findings
}

func findingAmong(findings []inspect.Finding, check string, severity inspect.Severity, mention string) (inspect.Finding, bool) {
	for _, f := range findings {
		if f.Check == check && f.Severity == severity && strings.Contains(f.What, mention) {
			return f, true
		}
	}
	return inspect.Finding{}, false
}

func wantFindingAmong(r *Rig, findings []inspect.Finding, check string, severity inspect.Severity, mention string) inspect.Finding {
	r.T.Helper()
	finding, found := findingAmong(findings, check, severity, mention)
	if !found {
		shown, _ := json.MarshalIndent(findings, "", " ")
		r.T.Fatalf("no %s of %s mentions %q:\n%s", severity, check, mention, shown)
	}
	if finding.Fix == "" && (severity == inspect.Failure || severity == inspect.Warning) {
		r.T.Errorf("%+v has no fix", finding)
	}
	return finding
}

func wantFinding(r *Rig, check string, severity inspect.Severity, mention string, flags ...string) inspect.Finding {
	r.T.Helper()
	return wantFindingAmong(r, doctorFindings(r, flags...), check, severity, mention)
}

// waitCheckPasses waits, because a reload or a change in Kafka takes a moment.
func waitCheckPasses(r *Rig, check string, flags ...string) {
	r.T.Helper()
	Eventually(r.T, "the check "+check+" passes", func() bool {
		_, passed := findingAmong(doctorFindings(r, flags...), check, inspect.Passed, "")
		return passed
	})
}

// seeFixAndPass takes a rig in which the check's subject is broken.
func seeFixAndPass(r *Rig, check string, severity inspect.Severity, mention string, flags ...string) {
	r.T.Helper()
	applyPrintedFix(r, wantFinding(r, check, severity, mention, flags...).Fix, flags...)
	waitCheckPasses(r, check, flags...)
}

var printedStep = regexp.MustCompile("\\b(?:ALTER|CREATE|DROP|GRANT|SELECT) [^;]*;|run `cdcrelay [^`]*`|restart Postgres")

// applyPrintedFix carries out a fix's SQL, as the superuser, and its cdcrelay commands, in the order printed.
func applyPrintedFix(r *Rig, fix string, flags ...string) {
	r.T.Helper()
	fix, _, _ = strings.Cut(fix, "or, on RDS")
	steps := printedStep.FindAllString(fix, -1)
	if len(steps) == 0 {
		r.T.Fatalf("the fix has nothing to run: %s", fix)
	}
	for _, step := range steps {
		switch command, isCommand := strings.CutPrefix(strings.TrimSuffix(step, "`"), "run `cdcrelay "); {
		case command == "run":
			r.StartRelay(flags...)
		case isCommand:
			r.MustRun(append(strings.Fields(command), flags...)...)
		case step == "restart Postgres":
			Must(r.T, r.Postgres.StopFast(Patience))
			Must(r.T, r.Postgres.Start())
		default:
			r.Exec(step)
		}
	}
}

// applyPrintedTopicConfig does what the printed kafka-configs.sh would, without a JVM.
func applyPrintedTopicConfig(r *Rig, fix string) {
	r.T.Helper()
	parts := regexp.MustCompile(`kafka-configs.sh --bootstrap-server \S+ --alter --topic (\S+) --add-config (\S+)=(\S+)$`).FindStringSubmatch(fix)
	if parts == nil {
		r.T.Fatalf("the fix sets no topic's config: %s", fix)
	}
	r.SetTopicConfig(strings.TrimPrefix(parts[1], r.Topic("")), parts[2], parts[3])
}

// statusNow also holds the exit code against the state.
func statusNow(r *Rig, flags ...string) (status inspect.Status) {
	r.T.Helper()
	result := r.Run(append([]string{"status", "--json"}, flags...)...)
	Must(r.T, json.Unmarshal([]byte(result.Stdout), &status))
	flowing := status.State == inspect.Healthy || status.State == inspect.Waiting
	if want := map[bool]int{true: 0, false: 1}[flowing]; result.Code != want {
		r.T.Fatalf("status exited with %d, want %d:\n%s", result.Code, want, result.Stdout)
	}
	return status
}

// waitStatus takes "" for a relay that waits for nothing.
func waitStatus(r *Rig, state inspect.State, waitingFor string, flags ...string) (status inspect.Status) {
	r.T.Helper()
	Eventually(r.T, "status says "+string(state)+" "+waitingFor, func() bool {
		status = statusNow(r, flags...)
		if status.WaitingFor == nil {
			return status.State == state && waitingFor == ""
		}
		return status.State == state && status.WaitingFor.For == waitingFor
	})
	return status
}

//go:build servers

package rig

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"cdcrelay/internal/inspect"
)

// DoctorFindings runs doctor, and checks that its exit code agrees with what it found.
func (r *Rig) DoctorFindings(flags ...string) []inspect.Finding {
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

// FindingAmong looks for the finding of that check and severity whose text has the mention.
func FindingAmong(findings []inspect.Finding, check string, severity inspect.Severity, mention string) (inspect.Finding, bool) {
	for _, f := range findings {
		if f.Check == check && f.Severity == severity && strings.Contains(f.What, mention) {
			return f, true
		}
	}
	return inspect.Finding{}, false
}

// WantFindingAmong returns the finding of that check and severity whose text has the mention.
// A warning or a failure must come with a fix.
func (r *Rig) WantFindingAmong(findings []inspect.Finding, check string, severity inspect.Severity, mention string) inspect.Finding {
	r.T.Helper()
	finding, found := FindingAmong(findings, check, severity, mention)
	if !found {
		shown, _ := json.MarshalIndent(findings, "", " ")
		r.T.Fatalf("no %s of %s mentions %q:\n%s", severity, check, mention, shown)
	}
	if finding.Fix == "" && (severity == inspect.Failure || severity == inspect.Warning) {
		r.T.Errorf("%+v has no fix", finding)
	}
	return finding
}

// WantFinding runs doctor and applies WantFindingAmong.
func (r *Rig) WantFinding(check string, severity inspect.Severity, mention string, flags ...string) inspect.Finding {
	r.T.Helper()
	return r.WantFindingAmong(r.DoctorFindings(flags...), check, severity, mention)
}

// WaitCheckPasses runs doctor until the check passes, because a reload or a change in Kafka takes a moment.
func (r *Rig) WaitCheckPasses(check string, flags ...string) {
	r.T.Helper()
	Eventually(r.T, "the check "+check+" passes", func() bool {
		_, passed := FindingAmong(r.DoctorFindings(flags...), check, inspect.Passed, "")
		return passed
	})
}

// printedStep matches statements that stand side by side, a cdcrelay command, or a restart.
var printedStep = regexp.MustCompile("(?:\\b(?:ALTER|CREATE|DROP|GRANT|ROLLBACK|SELECT|VACUUM) [^;]*; *)+|run `cdcrelay [^`]*`|restart Postgres")

// ApplyPrintedFix carries out a fix's SQL and its cdcrelay commands, in the order printed. Statements that stand side by
// side go to one `psql -c`, as the superuser.
func (r *Rig) ApplyPrintedFix(fix string, flags ...string) {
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
			r.PsqlCommand(step)
		}
	}
}

// Status runs status, and checks that its exit code agrees with the state.
func (r *Rig) Status(flags ...string) (status inspect.Status) {
	r.T.Helper()
	result := r.Run(append([]string{"status", "--json"}, flags...)...)
	Must(r.T, json.Unmarshal([]byte(result.Stdout), &status))
	flowing := (status.State == inspect.Healthy || status.State == inspect.Waiting) && len(status.Losses) == 0
	if want := map[bool]int{true: 0, false: 1}[flowing]; result.Code != want {
		r.T.Fatalf("status exited with %d, want %d:\n%s", result.Code, want, result.Stdout)
	}
	return status
}

// WaitStatus waits until status reports that state and cause. waitingFor is "" for a relay that waits for nothing.
func (r *Rig) WaitStatus(state inspect.State, waitingFor string, flags ...string) (status inspect.Status) {
	r.T.Helper()
	Eventually(r.T, "status says "+string(state)+" "+waitingFor, func() bool {
		status = r.Status(flags...)
		if status.WaitingFor == nil {
			return status.State == state && waitingFor == ""
		}
		return status.State == state && status.WaitingFor.For == waitingFor
	})
	return status
}

// Verify runs verify, which has to exit with code, and returns its verdict.
func (r *Rig) Verify(code int, flags ...string) (verdict inspect.Verdict) {
	r.T.Helper()
	Must(r.T, json.Unmarshal([]byte(r.MustExit(code, nil, append([]string{"verify", "--json"}, flags...)...).Stdout), &verdict))
	return verdict
}

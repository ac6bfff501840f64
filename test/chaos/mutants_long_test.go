//go:build servers && long

package chaos

import "testing"

func TestCheckerCatchesBrokenRelays(t *testing.T) {
	for _, mutant := range mutants {
		t.Run(mutant.name, func(t *testing.T) {
			verdict := run(t, options{seed: 1, plan: mutant.plan, brokers: 1, buildFlags: []string{"-overlay", mutant.overlay(t)}})
			if len(verdict.Breaches[mutant.want]) == 0 {
				t.Errorf("the checker found nothing %q", mutant.want)
			}
		})
	}
}

//go:build fake && cgo

package fake

import "github.com/sluice/sluice/internal/sim"

// Violations returns the violations so far, up to the first hundred, and clears
// them so that they do not fail the test.
func (s *Sim) Violations() []Violation { return violationsOf(s.dev.TakeViolations()) }

func defaultViolations() []Violation { return violationsOf(sim.DefaultViolations()) }

func violationsOf(raw []sim.Violation) (all []Violation) {
	for _, v := range raw {
		all = append(all, Violation{Kind(v.Kind), v.Text})
	}
	return all
}

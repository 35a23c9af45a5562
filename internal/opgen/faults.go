package opgen

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/input"
)

// faults collects a table's mistakes. It keeps only the first of each op, since
// later ones may follow from it. So the code that finds one may carry on.
type faults struct {
	file   string
	found  []*input.Error
	failed bool // the current op has one
}

func (f *faults) nextOp() { f.failed = false }

func (f *faults) failf(line int, format string, args ...any) {
	if !f.failed {
		f.failed = true
		f.found = append(f.found, &input.Error{Name: f.file, Line: line, Err: fmt.Errorf(format, args...)})
	}
}

func (f *faults) err() error {
	slices.SortStableFunc(f.found, func(a, b *input.Error) int { return cmp.Compare(a.Line, b.Line) })
	all := make([]error, len(f.found))
	for i, e := range f.found {
		all[i] = e
	}
	return errors.Join(all...)
}

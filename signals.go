package sluice

import "github.com/sluice/sluice/internal/signals"

// RepairSignals adds SA_ONSTACK to every signal handler that lacks it, since
// such a handler kills a Go process when its signal arrives. The backends do
// this after their own driver calls. Call it after starting other C code that
// may install handlers, such as an inference engine.
func RepairSignals() { signals.Repair() }

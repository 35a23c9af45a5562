//go:build fake && cgo

package main

import "github.com/sluice/sluice/internal/sim"

func violations() []string { return sim.DefaultViolations() }

//go:build !fake || !cgo

package main

// violations is empty because only the simulator can see a race.
func violations() []string { return nil }

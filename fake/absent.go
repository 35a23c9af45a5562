//go:build !fake || !cgo

package fake

func defaultViolations() []Violation { return nil }

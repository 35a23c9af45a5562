//go:build !fake || !cgo

package fake

func defaultViolations() []string { return nil }

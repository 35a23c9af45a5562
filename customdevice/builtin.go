//go:build cgo && !fake

package customdevice

import "unsafe"

func builtinTypes() []string { return nil }

func builtinEntry(string) unsafe.Pointer { return nil }

//go:build !cgo

package dlpack

import "unsafe"

var (
	errNoCgo   = unsupported("this program was built with CGO_ENABLED=0, and DLPack needs C memory and C functions")
	ourDeleter uintptr
)

func newManaged(uintptr, string, func()) unsafe.Pointer { return nil }
func exportedFrom(unsafe.Pointer) string                { return "" }
func callDeleter(uintptr, unsafe.Pointer)               {}

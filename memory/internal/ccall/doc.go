// Package ccall calls a hook's C functions for package memory's tests, which cannot use
// cgo themselves.
package ccall

// Package guest is the C and C++ side of package hook's tests, which cannot use cgo
// themselves.
package guest

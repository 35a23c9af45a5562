// Package guest is the C side of package dlpack's tests, which cannot use cgo themselves.
package guest

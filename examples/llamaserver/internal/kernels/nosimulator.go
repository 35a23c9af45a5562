//go:build !fake || !cgo

package kernels

// launchSimulated is nil, since this build has no simulator.
var launchSimulated launcher

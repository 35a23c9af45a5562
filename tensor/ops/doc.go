// Package ops has the operations that a batching server needs. They are made of
// copies and fills, so they run on every backend and on every element type.
//
// Each has two forms. Op allocates its outputs in the [tensor.Queue]'s scope, and
// OpInto takes them as arguments. Both queue their work on the queue's stream, and
// wait for it only on a device that cannot queue a copy or a fill.
//
// To replace one with a faster kernel for your device, register that with its
// Kernels variable.
package ops

//go:generate go run ../../cmd/opgen -o ops_gen.go ../../internal/opgen/batching.yaml

// Package tensor gives a [memory.Buffer] an element type and a shape.
//
// A [Tensor] is always dense and row-major, so a kernel needs only its address and
// its dimensions. Views ([Tensor.Rows], [Tensor.Row], [Tensor.Reshape] and
// [Tensor.Bitcast]) share their tensor's memory, lifetime and order.
//
// Package ops has the operations that a batching server needs, the opgen command
// writes the same plumbing around your own kernels, and package dlpack exchanges
// tensors with other libraries. docs/tensors.md is the manual.
//
// Errors match those of package memory. A wrong type or shape is [memory.ErrInvalid].
package tensor

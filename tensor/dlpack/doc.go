// Package dlpack exchanges tensors with other libraries, with no copy, through
// DLPack's C structs. The plain functions use DLManagedTensorVersioned, and the
// Legacy ones DLManagedTensor.
//
// DLPack names no stream, so each call takes the other library's: see
// [memory.Pool.BorrowStream]. docs/integration.md lists the devices and types.
//
// A malformed tensor, or one of another device than the stream's, is
// [memory.ErrInvalid]. One that package tensor cannot represent is
// [device.ErrUnsupported], and so is every exchange in a program built without cgo.
package dlpack

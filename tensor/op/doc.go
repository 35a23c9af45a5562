// Package op is what the code from the opgen command runs on.
//
// Your own code needs only [Kernels], to supply an op's kernel for each kind of
// device. The rest is exported for generated code, which keeps working with later
// versions of this package. docs/ops.md is the manual.
package op

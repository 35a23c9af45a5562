//go:build !asan

package memory_test

const sanitized = false

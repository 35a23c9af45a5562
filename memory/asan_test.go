//go:build asan

package memory_test

// sanitized says that each Go allocation carries a guard zone.
const sanitized = true

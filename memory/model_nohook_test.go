//go:build !cgo

package memory_test

import "pgregory.net/rapid"

func (m *model) holdThroughHook(t *rapid.T) { t.Skip("a hook needs cgo") }

//go:build !cgo

package cuda

import (
	"testing"

	"github.com/sluice/sluice/internal/backend/backendtest"
)

func TestWithoutCgo(t *testing.T) { backendtest.AssertUnavailable(t, Open, List, "CGO_ENABLED=0") }

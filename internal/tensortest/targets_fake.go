//go:build fake && cgo

package tensortest

import (
	"testing"

	"github.com/sluice/sluice/fake"
)

func targets() map[string]func(*testing.T) string {
	found := make(map[string]func(*testing.T) string)
	for name, config := range map[string]fake.Config{
		"cuda":           {},
		"xre 4":          {Face: fake.XPU4},
		"xre 5":          {Face: fake.XPU5},
		"plugin":         {Face: fake.Plugin},
		"minimal plugin": {Face: fake.Plugin, Minimal: true},
	} {
		found[name] = func(t *testing.T) string { return fake.New(t, config).Spec() }
	}
	return found
}

package ctrace

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Reading the source covers every build tag at once. No package can import
// cmd/sluice, so the direct imports are the whole graph.
func TestNoOtherPackageBringsATracebackHook(t *testing.T) {
	var importers, installers []string
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			assert.NotContains(t, spec.Path.Value, "cgosymbolizer", path)
			if strings.HasSuffix(spec.Path.Value, `/sluice/ctrace"`) && path != "../ctrace/example_test.go" {
				importers = append(importers, filepath.Dir(path))
			}
		}
		for node := range ast.Preorder(file) {
			if name, ok := node.(*ast.Ident); ok && name.Name == "SetCgoTraceback" && path != "../ctrace/crash_test.go" {
				installers = append(installers, filepath.Dir(path))
			}
		}
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"../cmd/sluice"}, importers)
	assert.Equal(t, []string{"../ctrace"}, installers)

	module, err := os.ReadFile("../go.mod")
	require.NoError(t, err)
	assert.NotContains(t, string(module), "cgosymbolizer")
}

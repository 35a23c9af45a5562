package apirecord_test

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/apirecord"
)

const module = "github.com/sluice/sluice"

func TestAPIOfThePackages(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the module")
	}
	full := listPackages(t, "CGO_ENABLED=1", "GOFLAGS=-tags=fake")
	require.NoError(t, apirecord.Check("../../api/go.txt", full))

	// A program must build whatever the tags, unless it drives the simulator.
	ofFake := func(line string) bool { return strings.HasPrefix(line, "fake:") }
	full = slices.DeleteFunc(full, ofFake)
	for _, cgo := range []string{"CGO_ENABLED=1", "CGO_ENABLED=0"} {
		require.ElementsMatch(t, full, slices.DeleteFunc(listPackages(t, cgo, "GOFLAGS="), ofFake), cgo)
	}
}

// listPackages gives a line to each thing that a program can depend on.
func listPackages(t *testing.T, env ...string) (lines []string) {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}", module+"/...")
	list.Env, list.Stderr = append(os.Environ(), env...), t.Output()
	out, err := list.Output()
	require.NoError(t, err)
	compiled := make(map[string]string)
	var public []string
	for line := range strings.Lines(string(out)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		path := fields[0]
		compiled[path] = fields[2]
		if strings.HasPrefix(path, module) && fields[1] != "main" && !strings.Contains(path, "/internal") && !strings.Contains(path, "/examples/") {
			public = append(public, path)
		}
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for _, path := range public {
		pkg, err := imports.Import(path)
		require.NoError(t, err)
		_, err = os.ReadDir("../../" + strings.TrimPrefix(path, module)) // so that go test's cache sees a change
		require.NoError(t, err)
		l := listing{pkg: pkg}
		l.add("package " + pkg.Name())
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				l.object(pkg.Scope().Lookup(name))
			}
		}
		lines = append(lines, l.lines...)
	}
	for _, line := range lines {
		require.NotContains(t, line, "/internal/", "an internal type shows")
	}
	return lines
}

type listing struct {
	pkg   *types.Package
	lines []string
}

func (l *listing) add(words ...string) {
	name := strings.TrimPrefix(strings.TrimPrefix(l.pkg.Path(), module), "/")
	if name == "" {
		name = "sluice"
	}
	l.lines = append(l.lines, name+": "+strings.Join(words, " "))
}

func (l *listing) object(o types.Object) {
	switch o := o.(type) {
	case *types.Const:
		l.add("const", o.Name(), l.spell(o.Type()), "=", o.Val().ExactString())
	case *types.Var:
		l.add("var", o.Name(), l.spell(o.Type()))
	case *types.Func:
		l.add("func", o.Name()+l.signature(o.Signature()))
	case *types.TypeName:
		if named, ok := o.Type().(*types.Named); ok {
			l.named(named)
		} else {
			l.add("type", o.Name(), "=", l.spell(types.Unalias(o.Type())))
		}
	}
}

func (l *listing) named(t *types.Named) {
	name := t.Obj().Name()
	declared := name + l.typeParams(t.TypeParams())
	if s, ok := t.Underlying().(*types.Struct); ok {
		l.add("type", declared, "struct")
		if types.Comparable(t) {
			l.add("type", name, "is comparable")
		}
		for f := range s.Fields() {
			if f.Exported() {
				l.add("field", name+"."+f.Name(), l.spell(f.Type()))
			}
		}
	} else {
		l.add("type", declared, l.spell(t.Underlying()))
	}
	onValue := types.NewMethodSet(t)
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if f, ok := m.Obj().(*types.Func); ok && f.Exported() {
			receiver := name
			if onValue.Lookup(l.pkg, f.Name()) == nil {
				receiver = "*" + name
			}
			l.add("method", "("+receiver+")", f.Name()+l.signature(f.Signature()))
		}
	}
}

// spell leaves out the names of parameters. An interface is one line, since a new
// method breaks those who implement it.
func (l *listing) spell(t types.Type) string {
	switch t := t.(type) {
	case *types.Signature:
		return "func" + l.signature(t)
	case *types.Interface:
		if t.IsMethodSet() && t.NumMethods() > 0 {
			var methods []string
			for m := range t.Methods() {
				methods = append(methods, m.Name()+l.signature(m.Signature()))
			}
			return "interface{" + strings.Join(methods, "; ") + "}"
		}
	}
	return types.TypeString(t, func(p *types.Package) string {
		switch {
		case p == l.pkg:
			return ""
		case strings.Contains(p.Path(), "/internal/"):
			return p.Path()
		}
		return p.Name()
	})
}

func (l *listing) signature(s *types.Signature) string {
	spellAll := func(vars *types.Tuple) (all []string) {
		for v := range vars.Variables() {
			all = append(all, l.spell(v.Type()))
		}
		return all
	}
	params, results := spellAll(s.Params()), spellAll(s.Results())
	if last := len(params) - 1; s.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	text := fmt.Sprintf("%s(%s)", l.typeParams(s.TypeParams()), strings.Join(params, ", "))
	if len(results) > 1 {
		return text + " (" + strings.Join(results, ", ") + ")"
	}
	return strings.Join(append([]string{text}, results...), " ")
}

func (l *listing) typeParams(list *types.TypeParamList) string {
	var params []string
	for p := range list.TypeParams() {
		params = append(params, p.Obj().Name()+" "+l.spell(p.Constraint()))
	}
	if len(params) == 0 {
		return ""
	}
	return "[" + strings.Join(params, ", ") + "]"
}

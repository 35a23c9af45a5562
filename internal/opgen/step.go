package opgen

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// builtinPrefix marks a step that calls package ops.
const builtinPrefix = "ops."

// step is one line of the form a, b = Op(x, y).
type step struct {
	text
	function string
	callee   *opSpec
	targets  []string
	args     []ast.Expr
}

// parseStep returns false if the step is of no use.
func (g *generator) parseStep(t text) (step, bool) {
	s := step{text: t}
	file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func _() {\n"+t.value+"\n}", parser.SkipObjectResolution)
	if err != nil {
		g.failf(t.line, "cannot read the step %q: %s", t, syntaxCause(err))
		return s, false
	}
	if body := file.Decls[0].(*ast.FuncDecl).Body.List; len(file.Decls) == 1 && len(body) == 1 {
		if a, ok := body[0].(*ast.AssignStmt); ok && len(a.Rhs) == 1 && (a.Tok == token.ASSIGN || a.Tok == token.DEFINE) {
			s.function, s.args = asCall(a.Rhs[0])
			for _, target := range a.Lhs {
				s.targets = append(s.targets, asName(target))
			}
		}
	}
	if s.function == "" || slices.Contains(s.targets, "") {
		g.failf(t.line, "the step %q is not of the form out = Op(x, y)", t)
		return s, false
	}

	if name, builtin := strings.CutPrefix(s.function, builtinPrefix); builtin {
		s.callee = g.builtin.find(name)
	} else {
		s.callee = g.table.find(name)
	}
	switch c := s.callee; {
	case c == nil && g.builtin.find(s.function) != nil:
		g.failf(t.line, "the table has no op %s; sluice's own is called %s%s", s.function, builtinPrefix, s.function)
	case c == nil:
		g.failf(t.line, "there is no op %s", s.function)
	case len(s.args) != len(c.inputs)+len(c.attrs):
		g.failf(t.line, "%s takes (%s), but the step gives %d arguments", s.function, joinMap(c.arguments(), ", ", parameter.String), len(s.args))
	case len(s.targets) != len(c.outputs):
		g.failf(t.line, "%s returns (%s), but the step names %d results", s.function, joinMap(c.results(), ", ", parameter.String), len(s.targets))
	default:
		return s, true
	}
	return s, false
}

// tensorsIn returns the names that an input's argument reads.
func tensorsIn(arg ast.Expr) (names []string) {
	if index, ok := arg.(*ast.IndexExpr); ok {
		return tensorsIn(index.X)
	}
	_, items := asCall(arg)
	for _, item := range items {
		names = append(names, tensorsIn(item)...)
	}
	if name := asName(arg); name != "" {
		names = append(names, name)
	}
	return names
}

func (s step) reads(name string) bool {
	return slices.ContainsFunc(s.args[:len(s.callee.inputs)], func(arg ast.Expr) bool { return slices.Contains(tensorsIn(arg), name) })
}

func (s step) uses(name string) bool { return s.reads(name) || slices.Contains(s.targets, name) }

// checkRecursion refuses an op whose steps lead back to it.
func (g *generator) checkRecursion(calls map[*opSpec][]step) {
	for _, o := range g.table.ops {
		g.nextOp()
		seen := make(map[*opSpec]bool)
		var reaches func(from *opSpec) bool
		reaches = func(from *opSpec) bool {
			if from == o || seen[from] {
				return from == o
			}
			seen[from] = true
			return slices.ContainsFunc(calls[from], func(s step) bool { return reaches(s.callee) })
		}
		for _, s := range calls[o] {
			if reaches(s.callee) {
				g.failf(s.line, "this step leads back to %s, and so would never end", o.name)
			}
		}
	}
}

// checkFlow makes sure that the steps give the same result however a caller uses
// the aliasing that the table allows.
func (g *generator) checkFlow(steps []step) {
	for _, out := range g.op.outputs {
		first := slices.IndexFunc(steps, func(s step) bool { return slices.Contains(s.targets, out.name.value) })
		if first < 0 {
			g.failf(out.name.line, "no step writes the output %s", out.name)
			continue
		}
		for i, s := range steps {
			if i <= first && s.reads(out.name.value) {
				g.failf(s.line, "this step reads the output %s before any has written it", out.name)
			}
			for _, in := range out.aliases {
				if i > first && s.reads(in.value) {
					g.failf(s.line, "this step reads %s after line %d has written %s, which may alias it", in, steps[first].line, out.name)
				}
			}
		}
	}
	for _, s := range steps {
		for i, target := range s.targets {
			if target != "_" && slices.Contains(s.targets[:i], target) {
				g.failf(s.line, "this step writes %s twice", target)
			}
			g.checkInPlace(s, s.callee.outputs[i], target)
		}
	}
}

func (g *generator) checkInPlace(s step, result *operand, target string) {
	own := g.op.findOutput(target)
	for i, in := range s.callee.inputs {
		for _, name := range tensorsIn(s.args[i]) {
			if (name == target || own != nil && own.mayAlias(name)) && !result.mayAlias(in.name.value) {
				why := ""
				if name != target {
					why = fmt.Sprintf(", as it would if %s were %s", target, name)
				}
				g.failf(s.line, "%s does not let its %s alias its %s%s", s.function, result.name, in.name, why)
			}
		}
	}
}

// call spells the step's right side on one line.
func (s step) call() string {
	return s.function + "(" + joinMap(s.args, ", ", types.ExprString) + ")"
}

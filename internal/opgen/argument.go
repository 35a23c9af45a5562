package opgen

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"strconv"
	"strings"
)

// arguments returns the Go for a step's inputs and attributes.
func (g *generator) arguments(s step) []string {
	x := &expr{generator: g, line: s.line}
	var codes []string
	for i, in := range s.callee.inputs {
		codes = append(codes, x.input(s.args[i], in))
	}
	for i, a := range s.callee.attrs {
		codes = append(codes, x.attribute(s.args[len(s.callee.inputs)+i], a))
	}

	// What can meet a fault is worked out first, so that the step never runs on its result.
	checked := false
	for i, code := range codes {
		if strings.Contains(code, "call.") && !strings.HasPrefix(code, `"`) {
			codes[i], checked = g.fresh("arg"), true
			g.printf("%s := %s\n", codes[i], code)
		}
	}
	if checked {
		g.returnOnFault()
	}
	return codes
}

func (x *expr) input(e ast.Expr, param *operand) string {
	name := asName(e)
	function, items := asCall(e)
	switch own := x.op.input(name); {
	case name == "nil" && param.optional:
		return param.zero()
	case name == "nil" || own != nil && own.optional && !param.optional:
		x.failf(x.line, "%s cannot stand for %s, which is not optional", name, param.name)
	case name != "":
		return x.lookUp(name, x.line, param.kind()).code
	case param.list && function == "list":
		item := &operand{name: text{value: "an item of " + param.name.value}}
		return "[]tensor.Tensor{" + joinMap(items, ", ", func(e ast.Expr) string { return x.input(e, item) }) + "}"
	}
	if index, ok := e.(*ast.IndexExpr); ok && !param.list && asName(index.X) != "" {
		list := asName(index.X)
		return fmt.Sprintf("call.Item(%q, %s, %s)", list, x.lookUp(list, x.line, kindTensors).code, x.integer(index.Index))
	}
	x.failf(x.line, "%s must be %s, unlike %s", param.name, param.kind(), types.ExprString(e))
	return param.zero()
}

func (x *expr) attribute(e ast.Expr, param *attr) string {
	name, source, want := asName(e), types.ExprString(e), param.typ.kind
	function, items := asCall(e)
	literal, _ := e.(*ast.BasicLit)
	switch {
	case want == kindInt:
		return x.integer(e)
	case want == kindDType && name != "":
		return x.dtype(text{name, x.line})
	case want == kindBool && (name == "true" || name == "false"):
		return name
	case want == kindFloat && name != "":
		return param.typ.goType + "(" + x.lookUp(name, x.line, want).code + ")"
	case name != "":
		return x.lookUp(name, x.line, want).code
	case want == kindInts && function == "list":
		return param.typ.goType + "{" + joinMap(items, ", ", x.integer) + "}"
	case want == kindString && literal != nil && literal.Kind == token.STRING:
		if value, err := strconv.Unquote(literal.Value); err == nil {
			return strconv.Quote(value)
		}
	case want == kindFloat:
		bits := 64
		if param.typ.goType == "float32" {
			bits = 32
		}
		if value, err := strconv.ParseFloat(source, bits); err == nil && !strings.ContainsAny(source, "nN") { // not -Inf
			return strconv.FormatFloat(value, 'g', -1, bits)
		}
	}
	x.failf(x.line, "%s must be %s, unlike %s", param.name, want, source)
	return "0"
}

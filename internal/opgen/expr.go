package opgen

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"go/types"
	"slices"
	"strconv"
)

var arithmetic = map[token.Token]string{token.ADD: "Add", token.SUB: "Sub", token.MUL: "Mul", token.QUO: "Div", token.REM: "Mod"}

// expr turns the integer expressions of one rule into Go.
type expr struct {
	*generator
	line int
	// perItem allows each(list), and each collects those lists.
	perItem bool
	each    []string
}

// parse returns a BadExpr for what is no expression.
func (g *generator) parse(t text) ast.Expr {
	e, err := parser.ParseExpr(t.value)
	if err != nil {
		g.failf(t.line, "cannot read %q: %s", t, syntaxCause(err))
		return new(ast.BadExpr)
	}
	return e
}

func syntaxCause(err error) string {
	if list, ok := errors.AsType[scanner.ErrorList](err); ok && len(list) > 0 {
		return list[0].Msg
	}
	return err.Error()
}

// asCall returns the function's name and arguments, if e is a plain call.
func asCall(e ast.Expr) (string, []ast.Expr) {
	if call, ok := e.(*ast.CallExpr); ok && !call.Ellipsis.IsValid() {
		return types.ExprString(call.Fun), call.Args
	}
	return "", nil
}

// asName returns "" unless e is a name.
func asName(e ast.Expr) string {
	if ident, ok := e.(*ast.Ident); ok {
		return ident.Name
	}
	return ""
}

func (x *expr) integer(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.ParenExpr:
		return x.integer(e.X)
	case *ast.Ident:
		return x.lookUp(e.Name, x.line, kindInt).code
	case *ast.BasicLit:
		if n, err := strconv.ParseInt(e.Value, 0, 64); err == nil {
			return strconv.FormatInt(n, 10)
		}
	case *ast.UnaryExpr:
		if _, literal := e.X.(*ast.BasicLit); literal && e.Op == token.SUB {
			return "-" + x.integer(e.X)
		} else if e.Op == token.SUB {
			return "call.Sub(0, " + x.integer(e.X) + ")"
		}
	case *ast.BinaryExpr:
		if method, ok := arithmetic[e.Op]; ok {
			return fmt.Sprintf("call.%s(%s, %s)", method, x.integer(e.X), x.integer(e.Y))
		}
	case *ast.CallExpr:
		return x.function(e)
	}
	x.failf(x.line, "%s is no 64-bit integer; a rule has numbers, names, + - * / %% and functions", types.ExprString(e))
	return "0"
}

func (x *expr) function(e *ast.CallExpr) string {
	name, args := asCall(e)
	if (name == "min" || name == "max") && len(args) > 1 {
		return name + "(" + joinMap(args, ", ", x.integer) + ")"
	}
	if !slices.Contains([]string{"each", "len", "rank", "sum", "prod", "min", "max"}, name) {
		x.failf(x.line, "%s is none of the functions each, len, rank, sum, prod, min and max", types.ExprString(e.Fun))
		return "0"
	}
	if len(args) != 1 || asName(args[0]) == "" {
		x.failf(x.line, "%s takes one name, unlike in %s", name, types.ExprString(e))
		return "0"
	}
	arg := asName(args[0])
	switch {
	case name == "rank":
		return "int64(" + x.readable(arg, kindTensor) + ".Rank())"
	case name == "len" && x.symbols[arg].kind == kindTensors:
		return "int64(len(" + x.readable(arg, kindTensors) + "))"
	}
	list := x.lookUp(arg, x.line, kindInts).code
	switch name {
	case "len":
		return "int64(len(" + list + "))"
	case "each":
		if !x.perItem {
			x.failf(x.line, "each(%s) is only for a requirement, or the shape of a list", arg)
		}
		if !slices.Contains(x.each, arg) {
			x.each = append(x.each, arg)
		}
		return list + "[item]"
	}
	return fmt.Sprintf("call.%s(%s)", field(text{value: name}), list)
}

// readable looks up an input. Outputs may not be there yet, nor temporaries any more.
func (x *expr) readable(name string, want kind) string {
	s := x.lookUp(name, x.line, want)
	if x.op.input(name) == nil {
		x.failf(x.line, "%s is no input, so a rule cannot depend on it", name)
	}
	return s.code
}

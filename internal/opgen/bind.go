package opgen

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/types"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/tensor"
)

// dim is one entry of a shape rule: an expression, or a group of dimensions.
type dim struct {
	text
	expr   ast.Expr
	group  string   // the name in name... or name(length)...
	length ast.Expr // nil unless the table gives it
}

func (g *generator) parseShape(o *operand) []dim {
	dims := make([]dim, len(o.shape))
	for i, t := range o.shape {
		source, isGroup := strings.CutSuffix(t.value, "...")
		d := dim{text: t, expr: g.parse(text{source, t.line})}
		if isGroup {
			d.group = asName(d.expr)
			if name, args := asCall(d.expr); len(args) == 1 && name != "each" {
				d.group, d.length = name, args[0]
			}
			if d.group == "" {
				g.failf(t.line, "%s is no group of dimensions, such as batch... or outer(axis)...", t)
			}
		}
		dims[i] = d
	}
	return dims
}

// offset is a number of axes: a constant, and Go expressions of type int64.
type offset struct {
	constant int
	terms    []string
}

func (o offset) plus(other offset) offset {
	return offset{o.constant + other.constant, slices.Concat(o.terms, other.terms)}
}

func (o offset) parts() []string {
	if o.constant == 0 {
		return o.terms
	}
	return append(slices.Clip(o.terms), strconv.Itoa(o.constant))
}

func (o offset) String() string { return cmp.Or(strings.Join(o.parts(), " + "), "0") }

func (o offset) asInt() string {
	if len(o.terms) == 0 {
		return o.String()
	}
	return "int(" + o.String() + ")"
}

// bind gives values to the names that first appear in an input's rule. It need
// not look at the rank: the input is then matched against its whole rule.
func (g *generator) bind(in *operand, dims []dim) {
	t := g.symbols[in.name.value].code
	if in.list {
		t += "[0]"
	}
	if _, known := g.symbols[in.dtype.value]; !known && g.op.typeVar(in.dtype.value) != nil {
		g.define(in.dtype, kindDType, in, t+".DType()")
		g.restrict(*g.op.typeVar(in.dtype.value))
	}

	widths, open := g.measure(in, dims)
	g.requireRoom(in, t, dims, widths)
	between := func(from, to int) (sum offset) {
		for _, w := range widths[from:to] {
			sum = sum.plus(w)
		}
		return sum
	}
	// Before the group of open length an axis counts from the front, and after it from the back.
	edge := func(i int) string {
		if i <= open {
			return between(0, i).String()
		}
		back := between(i, len(dims))
		return strings.Join(slices.Concat([]string{"int64(" + t + ".Rank())"}, back.parts()), " - ")
	}
	axis := func(i int) string {
		if i <= open {
			return between(0, i).asInt()
		}
		return "-" + between(i, len(dims)).asInt()
	}

	for i, d := range dims {
		function, args := asCall(d.expr)
		switch name := asName(d.expr); {
		case d.group != "":
			if g.isNew(d.group) {
				g.define(text{d.group, d.line}, kindInts, in, fmt.Sprintf("op.Dims(%s, %s, %s)", t, edge(i), edge(i+1)))
			}
		case g.isNew(name):
			g.define(d.text, kindInt, in, fmt.Sprintf("%s.Dim(%s)", t, axis(i)))
		case in.list && function == "each" && len(args) == 1 && g.isNew(asName(args[0])):
			list := asName(args[0])
			g.declare(text{list, d.line}, symbol{kind: kindInts, code: list, from: in, each: true})
			g.printf("%s := op.EachDim(%s, %s)\n", list, g.symbols[in.name.value].code, axis(i))
		}
	}
}

// measure returns how many axes each entry takes, and which entry takes the rest.
func (g *generator) measure(in *operand, dims []dim) (widths []offset, open int) {
	widths, open = make([]offset, len(dims)), len(dims)
	for i, d := range dims {
		switch {
		case d.group == "":
			widths[i].constant = 1
		case d.length != nil && !g.isNew(d.group):
			g.failf(d.line, "%s has its length already; write %s...", d.group, d.group)
		case d.length != nil:
			if n, err := strconv.ParseInt(types.ExprString(d.length), 0, 64); err == nil && (n < 0 || n > tensor.MaxRank) {
				g.failf(d.line, "%s cannot have %d dimensions", d.group, n)
			}
			widths[i].terms = []string{(&expr{generator: g, line: d.line}).integer(d.length)}
		case !g.isNew(d.group):
			widths[i].terms = []string{"int64(len(" + g.lookUp(d.group, d.line, kindInts).code + "))"}
		case open < len(dims):
			g.failf(d.line, "nothing says where %s ends and %s begins in %s; give one a length, as in %s(2)...",
				dims[open].group, d.group, in.name, dims[open].group)
		default:
			open = i
		}
	}
	return widths, open
}

// requireRoom is for groups of a given length, which would else be cut short
// to fit the tensor t, and then match it.
func (g *generator) requireRoom(in *operand, t string, dims []dim, widths []offset) {
	var sum offset
	var spelt []string
	given := false
	for i, d := range dims {
		sum = sum.plus(widths[i])
		if d.length != nil {
			spelt, given = append(spelt, types.ExprString(d.length)), true
			if _, literal := d.length.(*ast.BasicLit); !literal {
				g.printf("call.Require(%q, %s, \">=\", 0)\n", types.ExprString(d.length)+" >= 0", widths[i])
			}
		} else if len(widths[i].terms) > 0 {
			spelt = append(spelt, "len("+d.group+")")
		}
	}
	if !given {
		return
	}
	least := sum.terms[0]
	if sum.constant > 0 {
		spelt = append(spelt, strconv.Itoa(sum.constant))
	}
	for _, term := range sum.parts()[1:] {
		least = "call.Add(" + least + ", " + term + ")"
	}
	g.printf("call.Require(%q, int64(%s.Rank()), \">=\", %s)\n", "rank("+in.name.value+") >= "+strings.Join(spelt, " + "), t, least)
}

func (g *generator) isNew(name string) bool {
	_, known := g.symbols[name]
	return name != "" && !known
}

func (g *generator) define(name text, k kind, from *operand, value string) {
	g.declare(name, symbol{kind: k, code: name.value, from: from})
	g.printf("%s := %s\n", name, value)
}

// restrict checks a type against those that the table allows for it.
func (g *generator) restrict(v typeVar) {
	if len(v.allowed) == 0 {
		return
	}
	s, label := g.lookUp(v.name.value, v.name.line, kindDType), v.name.value
	if s.from != nil {
		label = "the type of " + s.from.name.value
	}
	g.printf("call.OneOf(%q, %s, %s)\n", label, s.code, joinMap(v.allowed, ", ", func(t text) string {
		if dtypeCode(t.value) == "" {
			g.failf(t.line, "%q is no element type", t)
		}
		return dtypeCode(t.value)
	}))
}

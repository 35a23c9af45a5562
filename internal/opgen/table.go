package opgen

import "slices"

// text is a scalar of the table, with the line that it stands on.
type text struct {
	value string
	line  int
}

type table struct {
	pkg text
	ops []*opSpec
}

type opSpec struct {
	name            text
	doc             text
	types           []typeVar
	inputs, outputs []*operand
	attrs           []*attr
	requires        []text
	steps           []text
}

// typeVar is a name for an element type. With nothing allowed, any is.
type typeVar struct {
	name    text
	allowed []text
}

type operand struct {
	name, doc, dtype text
	shape            []text
	list             bool
	optional         bool   // inputs only
	aliases          []text // outputs only
	count            text   // of an output list, unless each() gives it
}

type attr struct {
	name, doc text
	typ       attrType
}

// attrType is an attribute's type in the table, in Go, and in rules.
type attrType struct {
	name, goType string
	kind         kind
}

var attrTypes = []attrType{
	{"int", "int64", kindInt},
	{"ints", "[]int64", kindInts},
	{"shape", "tensor.Shape", kindInts},
	{"float32", "float32", kindFloat},
	{"float64", "float64", kindFloat},
	{"bool", "bool", kindBool},
	{"string", "string", kindString},
	{"dtype", "tensor.DType", kindDType},
}

func (t *table) find(name string) *opSpec {
	if i := slices.IndexFunc(t.ops, func(o *opSpec) bool { return o.name.value == name }); i >= 0 {
		return t.ops[i]
	}
	return nil
}

func (o *operand) mayAlias(input string) bool {
	return slices.ContainsFunc(o.aliases, func(a text) bool { return a.value == input })
}

func (o *operand) kind() kind {
	if o.list {
		return kindTensors
	}
	return kindTensor
}

func (o *operand) goType() string {
	if o.list {
		return "[]tensor.Tensor"
	}
	return "tensor.Tensor"
}

func (o *operand) zero() string {
	if o.list {
		return "nil"
	}
	return "tensor.Tensor{}"
}

// rule spells the operand's type and shape, for its comment and its errors.
func (o *operand) rule() string {
	return o.dtype.value + "[" + joinMap(o.shape, ", ", text.String) + "]"
}

func (t text) String() string { return t.value }

func (o *opSpec) input(name string) *operand { return findOperand(o.inputs, name) }

func (o *opSpec) findOutput(name string) *operand { return findOperand(o.outputs, name) }

func findOperand(list []*operand, name string) *operand {
	if i := slices.IndexFunc(list, func(o *operand) bool { return o.name.value == name }); i >= 0 {
		return list[i]
	}
	return nil
}

func (o *opSpec) typeVar(name string) *typeVar {
	if i := slices.IndexFunc(o.types, func(v typeVar) bool { return v.name.value == name }); i >= 0 {
		return &o.types[i]
	}
	return nil
}

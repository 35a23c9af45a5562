package opgen

import (
	"slices"
	"strconv"
	"strings"
)

// parameter is an input, an attribute or an output, as Go sees it.
type parameter struct {
	name, doc text
	goType    string
	kind      kind
	rule      string // for a reader
}

func (p parameter) String() string { return p.name.value }

func (o *operand) parameter() parameter {
	rule := o.rule()
	if o.count.value != "" {
		rule = strings.Join(strings.Fields(o.count.value), " ") + " of " + rule
	} else if o.list {
		rule = "list of " + rule
	}
	if o.optional {
		rule = "optional " + rule
	}
	return parameter{o.name, o.doc, o.goType(), o.kind(), rule}
}

// arguments are the inputs, and then the attributes.
func (o *opSpec) arguments() (list []parameter) {
	for _, in := range o.inputs {
		list = append(list, in.parameter())
	}
	for _, a := range o.attrs {
		list = append(list, parameter{a.name, a.doc, a.typ.goType, a.typ.kind, a.typ.goType})
	}
	return list
}

func (o *opSpec) results() (list []parameter) {
	for _, out := range o.outputs {
		list = append(list, out.parameter())
	}
	return list
}

func (o *opSpec) parameters() []parameter { return append(o.arguments(), o.results()...) }

// declarations spells parameters as Go does, with one type for neighbours that share it.
func declarations(list []parameter) string {
	parts := make([]string, len(list))
	for i, p := range list {
		if parts[i] = p.name.value; i+1 == len(list) || list[i+1].goType != p.goType {
			parts[i] += " " + p.goType
		}
	}
	return strings.Join(parts, ", ")
}

func fieldValues(list []parameter) string {
	return joinMap(list, ", ", func(p parameter) string { return field(p.name) + ": " + p.name.value })
}

// writeForms writes Op and OpInto.
func (g *generator) writeForms() {
	o, queue := g.op, []parameter{{name: text{value: "queue"}, goType: "tensor.Queue"}}
	arguments, results := o.arguments(), o.results()

	g.describeOp()
	g.printf("func %s(%s) (%s, err error) {\n", o.name, declarations(slices.Concat(queue, arguments)), declarations(results))
	g.printf("args := %sArgs{%s}\n", o.name, fieldValues(arguments))
	g.printf("if err := op.Run(%q, queue, args.run, %s); err != nil {\n", o.name,
		joinMap(results, ", ", func(p parameter) string { return strconv.Quote(p.name.value) }))
	g.printf("return %s, err\n}\n", joinMap(o.outputs, ", ", (*operand).zero))
	g.printf("return %s, nil\n}\n\n", joinMap(results, ", ", func(p parameter) string { return "args." + field(p.name) }))

	g.describeInto()
	g.printf("func %sInto(%s) error {\n", o.name, declarations(slices.Concat(queue, results, arguments)))
	g.printf("args := %sArgs{%s}\n", o.name, fieldValues(o.parameters()))
	g.printf("return op.Run(%q, queue, args.run)\n}\n\n", o.name)
}

// writeTypes writes OpArgs, and OpKernels for an op that is one kernel.
func (g *generator) writeTypes() {
	o := g.op
	g.comment(o.name.value + "Args holds the arguments of one call of [" + o.name.value + "] or [" + o.name.value + "Into].")
	g.printf("type %sArgs struct {\n", o.name)
	for _, p := range o.parameters() {
		if g.printf("%s %s", field(p.name), p.goType); p.rule != p.goType {
			g.printf(" // %s", p.rule)
		}
		g.printf("\n")
	}
	g.printf("}\n\n")
	if len(o.steps) == 0 {
		g.comment(o.name.value + "Kernels takes the kernel of [" + o.name.value + "] for each kind of device.")
		g.printf("var %sKernels op.Kernels[%sArgs]\n\n", o.name, o.name)
	}
}

package opgen

import (
	"io"
	"slices"

	"go.yaml.in/yaml/v3"
)

// formatVersion is the only version of the table's format so far.
const formatVersion = "1"

// readTable checks the table's form, but not yet what its names and rules mean.
func readTable(file string, r io.Reader) (*table, error) {
	root, err := readYAML(file, r)
	if err != nil {
		return nil, err
	}
	f, t := &faults{file: file}, new(table)
	for key, value := range f.entries(root, "the table", "version", "package", "ops") {
		switch key.value {
		case "version":
			if v := f.scalar(value, "version"); v.value != formatVersion {
				f.failf(v.line, "this opgen reads tables of version %s, not %q", formatVersion, v)
				return nil, f.err()
			}
		case "package":
			t.pkg = f.scalar(value, "package")
		case "ops":
			for name, body := range f.entries(value, "ops") {
				t.ops = append(t.ops, f.readOp(name, body))
				f.nextOp()
			}
		}
	}
	if len(t.ops) == 0 {
		f.failf(root.Line, "the table has no ops")
	}
	return t, f.err()
}

func (f *faults) readOp(name text, n *yaml.Node) *opSpec {
	o := &opSpec{name: name}
	f.checkIdentifier(name)
	for key, value := range f.entries(n, "op "+name.value, "doc", "types", "inputs", "attrs", "require", "outputs", "steps") {
		switch key.value {
		case "doc":
			o.doc = f.scalar(value, "doc")
		case "types":
			for name, allowed := range f.entries(value, "types") {
				o.types = append(o.types, f.readTypeVar(name, allowed))
			}
		case "inputs":
			for name, body := range f.entries(value, "inputs") {
				o.inputs = append(o.inputs, f.readOperand("input", name, body, "optional"))
			}
		case "attrs":
			for name, body := range f.entries(value, "attrs") {
				o.attrs = append(o.attrs, f.readAttr(name, body))
			}
		case "require":
			o.requires = f.scalars(value, "require")
		case "outputs":
			for name, body := range f.entries(value, "outputs") {
				o.outputs = append(o.outputs, f.readOperand("output", name, body, "count", "alias"))
			}
		case "steps":
			if o.steps = f.scalars(value, "steps"); len(o.steps) == 0 {
				f.failf(key.line, "steps is empty; leave it out for an op that is one kernel")
			}
		}
	}
	if len(o.outputs) == 0 {
		f.failf(name.line, "op %s has no outputs", name)
	}
	return o
}

func (f *faults) readTypeVar(name text, n *yaml.Node) typeVar {
	v := typeVar{name: name}
	f.checkIdentifier(name)
	if n.Kind == yaml.SequenceNode {
		v.allowed = f.scalars(n, "type "+name.value)
	}
	if len(v.allowed) == 0 && n.Value != "any" {
		f.failf(name.line, "type %s must be any, or a list such as [float16, float32]", name)
	}
	return v
}

func (f *faults) readOperand(role string, name text, n *yaml.Node, ownKeys ...string) *operand {
	o, what := &operand{name: name}, role+" "+name.value
	f.checkIdentifier(name)
	hasShape := false
	for key, value := range f.entries(n, what, append([]string{"doc", "dtype", "shape", "list"}, ownKeys...)...) {
		switch key.value {
		case "doc":
			o.doc = f.scalar(value, "doc")
		case "dtype":
			o.dtype = f.scalar(value, "dtype")
		case "shape":
			o.shape, hasShape = f.scalars(value, "shape"), true
		case "list":
			o.list = f.boolean(value, "list")
		case "optional":
			o.optional = f.boolean(value, "optional")
		case "count":
			o.count = f.scalar(value, "count")
		case "alias":
			o.aliases = f.scalars(value, "alias")
		}
	}
	if o.dtype.value == "" || !hasShape {
		f.failf(name.line, "%s needs a dtype and a shape", what)
	}
	return o
}

func (f *faults) readAttr(name text, n *yaml.Node) *attr {
	a, what, typ := &attr{name: name}, "attribute "+name.value, text{line: name.line}
	f.checkIdentifier(name)
	if n.Kind != yaml.MappingNode {
		typ = f.scalar(n, what)
	} else {
		for key, value := range f.entries(n, what, "type", "doc") {
			if key.value == "type" {
				typ = f.scalar(value, "type")
			} else {
				a.doc = f.scalar(value, "doc")
			}
		}
	}
	if i := slices.IndexFunc(attrTypes, func(t attrType) bool { return t.name == typ.value }); i >= 0 {
		a.typ = attrTypes[i]
	} else {
		f.failf(typ.line, "%s has the type %q, which is none of %s", what, typ, joinMap(attrTypes, ", ", func(t attrType) string { return t.name }))
	}
	return a
}

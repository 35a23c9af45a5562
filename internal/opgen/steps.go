package opgen

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// temporary is a result of a step that is no output of the op.
type temporary struct {
	name string
	free string // the statement that frees it
}

// writeSteps writes the rest of the run method of an op that has steps.
func (g *generator) writeSteps(steps []step) {
	g.checkFlow(steps)
	g.returnOnFault()
	g.printf("queue := call.Queue()\n")
	var live []temporary
	for i, s := range steps {
		later := steps[i+1:]
		g.printf("\n// %s = %s\n", strings.Join(s.targets, ", "), s.call())
		live = append(live, g.writeStep(s, later)...)
		live = slices.DeleteFunc(live, func(t temporary) bool {
			last := !slices.ContainsFunc(later, func(s step) bool { return s.uses(t.name) })
			if last && len(later) > 0 { // after the last step, the deferred calls do it
				g.printf("%s\n", t.free)
			}
			return last
		})
	}
	g.printf("return nil\n")
}

// writeStep returns the temporaries that the step makes.
func (g *generator) writeStep(s step, later []step) (made []temporary) {
	g.usesBuiltin = g.usesBuiltin || strings.HasPrefix(s.function, builtinPrefix)
	args := g.arguments(s)
	targets, isNew := make([]string, len(s.targets)), make([]bool, len(s.targets))
	for i, name := range s.targets {
		result := s.callee.outputs[i]
		switch {
		case g.op.input(name) != nil:
			g.failf(s.line, "a step cannot write the input %s", name)
		case name == "_":
			targets[i], isNew[i] = g.fresh("unused"), true
		case g.isNew(name):
			g.declare(text{name, s.line}, symbol{kind: result.kind(), code: name})
			targets[i], isNew[i] = name, true
		default:
			targets[i] = g.lookUp(name, s.line, result.kind()).code
		}
		if name != "_" && g.op.findOutput(name) == nil && !slices.ContainsFunc(later, func(s step) bool { return s.reads(name) }) {
			g.failf(s.line, "no later step reads %s; call it _ if it is not needed", name)
		}
		if isNew[i] {
			made = append(made, temporary{targets[i], fmt.Sprintf("call.Free%s(&%s)", listSuffix(result), targets[i])})
		}
	}

	const check = "err != nil {\nreturn err\n}\n"
	switch len(made) {
	case 0:
		g.printf("if err := %sInto(%s); %s", s.function, strings.Join(slices.Concat([]string{"queue"}, targets, args), ", "), check)
	case len(targets):
		g.printf("%s, err := %s(%s)\nif %s", strings.Join(targets, ", "), s.function, strings.Join(append([]string{"queue"}, args...), ", "), check)
	default:
		g.writeMixedStep(s, args, targets, isNew)
	}
	for _, t := range made {
		g.printf("defer %s\n", t.free)
	}
	return made
}

// writeMixedStep is for a step that allocates only some of its outputs, which
// neither form of the op does.
func (g *generator) writeMixedStep(s step, args, targets []string, isNew []bool) {
	var fields, allocate, takeOver []string
	name := g.fresh("step")
	for i, p := range s.callee.arguments() {
		fields = append(fields, field(p.name)+": "+args[i])
	}
	for i, out := range s.callee.outputs {
		if isNew[i] {
			allocate = append(allocate, strconv.Quote(out.name.value))
			takeOver = append(takeOver, fmt.Sprintf("%s := %s.%s\n", targets[i], name, field(out.name)))
		} else {
			fields = append(fields, field(out.name)+": "+targets[i])
		}
	}
	g.printf("%s := %sArgs{%s}\n", name, s.function, strings.Join(fields, ", "))
	g.printf("if err := op.Run(%q, queue, %s.run, %s); err != nil {\nreturn err\n}\n", s.function, name, strings.Join(allocate, ", "))
	g.printf("%s", strings.Join(takeOver, ""))
}

// fresh returns a reserved name that the op has not used yet.
func (g *generator) fresh(prefix string) string {
	g.numbered++
	return prefix + strconv.Itoa(g.numbered)
}

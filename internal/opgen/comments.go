package opgen

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const commentWidth = 80

var blankLine = regexp.MustCompile(`\n\s*\n`)

// comment writes paragraphs, wrapped anew.
func (g *generator) comment(paragraphs string) {
	for i, paragraph := range blankLine.Split(paragraphs, -1) {
		if i > 0 {
			g.printf("//\n")
		}
		line := "//"
		for word := range strings.FieldsSeq(paragraph) {
			if len(line) > len("//") && len(line)+1+len(word) > commentWidth {
				g.printf("%s\n", line)
				line = "//"
			}
			line += " " + word
		}
		g.printf("%s\n", line)
	}
}

func (g *generator) describeOp() {
	o, name := g.op, g.op.name.value
	doc := cmp.Or(strings.TrimPrefix(o.doc.value, name+" "), "is an op.")
	if first, _ := utf8.DecodeRuneInString(doc); unicode.IsUpper(first) { // a sentence of its own
		name += ":"
	}
	g.comment(name + " " + doc)
	g.printf("//\n")
	width := 0
	for _, p := range o.parameters() {
		width = max(width, len(p.name.value))
	}
	for _, p := range o.parameters() {
		if g.printf("//\t%-*s  %s", width, p.name, p.rule); p.doc.value != "" {
			g.printf(": %s", strings.Join(strings.Fields(p.doc.value), " "))
		}
		g.printf("\n")
	}
	g.printf("//\n")

	var facts []string
	for _, v := range o.types {
		facts = append(facts, fmt.Sprintf("%s is %s.", v.name, cmp.Or(enumerate(v.allowed, "or", text.String), "any element type")))
	}
	if len(o.requires) > 0 {
		facts = append(facts, "It requires "+enumerate(o.requires, "and", text.String)+".")
	}
	facts = append(facts, fmt.Sprintf("It allocates %s, for the caller to free.", enumerate(o.results(), "and", parameter.String)))
	g.comment(strings.Join(facts, " "))
}

func (g *generator) describeInto() {
	o := g.op
	doc := fmt.Sprintf("%sInto is like [%s], but writes into the caller's %s.", o.name, o.name, enumerate(o.results(), "and", parameter.String))
	overlap := " An output must overlap no other operand"
	for _, out := range o.outputs {
		if len(out.aliases) > 0 {
			overlap += fmt.Sprintf(", though %s may be the very same bytes as %s", out.name, enumerate(out.aliases, "or", text.String))
		}
	}
	if doc += overlap + "."; len(o.steps) > 0 {
		doc += " If a step fails, the earlier ones may have written."
	}
	g.comment(doc)
}

// enumerate spells "a, b and c".
func enumerate[T any](list []T, conjunction string, spell func(T) string) string {
	if len(list) < 2 {
		return joinMap(list, "", spell)
	}
	last := len(list) - 1
	return joinMap(list[:last], ", ", spell) + " " + conjunction + " " + spell(list[last])
}

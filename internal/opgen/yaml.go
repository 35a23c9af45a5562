package opgen

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/sluice/sluice/internal/input"
)

const maxTable = 4 << 20

// readYAML returns the root of the one document in r.
func readYAML(file string, r io.Reader) (*yaml.Node, error) {
	lines, err := input.NewLines(file, r, maxTable)
	if err != nil {
		return nil, err
	}
	var source []byte
	for lines.Next() {
		// The YAML library would refuse these without naming a line.
		if line := lines.Bytes(); !utf8.Valid(line) || bytes.ContainsFunc(line, isControl) {
			return nil, lines.Fault(lines.Number(), errors.New("this is not UTF-8 text"))
		}
		source = append(append(source, lines.Bytes()...), '\n')
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}

	decoder := yaml.NewDecoder(bytes.NewReader(source))
	var first, second yaml.Node
	if err := decoder.Decode(&first); errors.Is(err, io.EOF) {
		return nil, lines.Fault(1, errors.New("the table is empty"))
	} else if err != nil {
		return nil, lines.Fault(placeSyntaxError(source, err))
	}
	switch err := decoder.Decode(&second); {
	case errors.Is(err, io.EOF):
	case err != nil:
		return nil, lines.Fault(placeSyntaxError(source, err))
	case !isNull(second.Content[0]):
		return nil, lines.Fault(second.Line, errors.New("a table is one YAML document, and a second begins here"))
	}
	return first.Content[0], nil
}

func isControl(r rune) bool { return r == '\uFEFF' || unicode.IsControl(r) && r != '\t' && r != '\n' }

var syntaxError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)

// placeSyntaxError finds the line at which source first gives err. The library's
// own number may be absent, or that of the enclosing block.
func placeSyntaxError(source []byte, err error) (int, error) {
	match := syntaxError.FindStringSubmatch(err.Error())
	if match == nil {
		return 0, err
	}
	lines := bytes.SplitAfter(source, []byte("\n"))
	from, _ := strconv.Atoi(match[1])
	from = max(1, min(from, len(lines)))
	cause := errors.New("not valid YAML: " + match[2])
	for line := from; line <= min(from+maxSyntaxSearch, len(lines)); line++ {
		if failure := yaml.Unmarshal(bytes.Join(lines[:line], nil), new(yaml.Node)); failure != nil && failure.Error() == err.Error() {
			return line, cause
		}
	}
	return from, cause
}

const maxSyntaxSearch = 500

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// entries yields a mapping in its order. If known has keys, there may be no others.
func (f *faults) entries(n *yaml.Node, what string, known ...string) iter.Seq2[text, *yaml.Node] {
	return func(yield func(text, *yaml.Node) bool) {
		if n = resolve(n); n.Kind != yaml.MappingNode {
			if !isNull(n) {
				f.failf(n.Line, "%s must be a mapping, of the form name: value", what)
			}
			return
		}
		seen := make(map[string]int)
		for pair := range slices.Chunk(n.Content, 2) {
			key := f.scalar(pair[0], "a key in "+what)
			if line, twice := seen[key.value]; twice {
				f.failf(key.line, "%q is given twice in %s; the first is on line %d", key, what, line)
			}
			seen[key.value] = key.line
			if len(known) > 0 && !slices.Contains(known, key.value) {
				f.failf(key.line, "unknown key %q in %s, which takes %s", key, what, strings.Join(known, ", "))
			}
			if !yield(key, resolve(pair[1])) {
				return
			}
		}
	}
}

func (f *faults) scalar(n *yaml.Node, what string) text {
	switch n = resolve(n); {
	case n.Kind != yaml.ScalarNode:
		f.failf(n.Line, "%s must be one value; put it in quotes if it has a colon, a comma or brackets", what)
	case isNull(n):
		f.failf(n.Line, "%s has no value", what)
	case strings.ContainsFunc(n.Value, isControl) || !utf8.ValidString(n.Value):
		f.failf(n.Line, "%s has a control character", what)
	}
	return text{strings.TrimSpace(n.Value), n.Line}
}

// scalars reads a list. Each value comes on one line, however it was folded.
func (f *faults) scalars(n *yaml.Node, what string) (list []text) {
	if n.Kind != yaml.SequenceNode {
		f.failf(n.Line, "%s must be a list, such as [a, b]", what)
		return nil
	}
	for _, item := range n.Content {
		t := f.scalar(item, "an item of "+what)
		t.value = strings.ReplaceAll(t.value, "\n", " ")
		// In [a, max(b, c)] YAML ends an item at every comma.
		if last := len(list) - 1; last >= 0 && n.Style&yaml.FlowStyle != 0 && isOpen(list[last].value) {
			list[last].value += ", " + t.value
			continue
		}
		list = append(list, t)
	}
	return list
}

func isOpen(s string) bool { return strings.Count(s, "(") > strings.Count(s, ")") }

func (f *faults) boolean(n *yaml.Node, what string) (value bool) {
	if n.Kind != yaml.ScalarNode || isNull(n) || n.Decode(&value) != nil {
		f.failf(n.Line, "%s must be true or false", what)
	}
	return value
}

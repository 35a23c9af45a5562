package input

import (
	"slices"
	"strings"
	"unicode"
)

// Schema is a kind of table.
type Schema struct {
	what    string
	command string // that reads it
	columns []column
}

type column struct {
	name     string
	others   []string // further names, folded
	optional bool
}

// The columns of RequestLog.
const (
	RequestTime = iota
	RequestContext
	RequestGenerated
)

// The columns of RMMLog. Only the logs of 2019 have RMMDevice.
const (
	RMMAction = iota
	RMMPointer
	RMMSize
	RMMStream
	RMMDevice
)

// The tables stand together so that each reader can tell when it is given the other's.
var (
	RequestLog = &Schema{"a request log", "soak", []column{
		RequestTime:      {name: "TIMESTAMP"},
		RequestContext:   {name: "ContextTokens", others: []string{"prompttokens", "inputtokens"}},
		RequestGenerated: {name: "GeneratedTokens", others: []string{"completiontokens", "outputtokens"}},
	}}
	RMMLog = &Schema{"an RMM log", "replay", []column{
		RMMAction:  {name: "Action", others: []string{"eventtype"}},
		RMMPointer: {name: "Pointer", others: []string{"address"}},
		RMMSize:    {name: "Size", others: []string{"sizebytes"}},
		RMMStream:  {name: "Stream"},
		RMMDevice:  {name: "Device ID", others: []string{"deviceid"}, optional: true},
	}}
	schemas = []*Schema{RequestLog, RMMLog}
)

// Name returns the usual name of a column.
func (s *Schema) Name(column int) string { return s.columns[column].name }

// find returns the column that a cell of a header names, or -1.
func (s *Schema) find(cell string) int {
	folded := Fold(cell)
	return slices.IndexFunc(s.columns, func(c column) bool { return strings.EqualFold(folded, c.name) || slices.Contains(c.others, folded) })
}

// Fold keeps only the letters and digits of a name, in lower case.
func Fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

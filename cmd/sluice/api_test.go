package main

import (
	"encoding"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/apirecord"
)

func TestAPIOfTheCommand(t *testing.T) {
	var lines []string
	root := new(app).rootCommand()
	for _, cmd := range append(root.Commands(), root) {
		lines = append(lines, cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			lines = append(lines, cmd.CommandPath()+" --"+f.Name+" "+f.Value.Type())
		})
	}
	for command, doc := range map[string]document{
		"--version": versionDocument{}, "devices": devicesDocument{}, "smoke": smokeDocument{},
		"replay": replayDocument{}, "soak": soakDocument{}, "bench": benchDocument{},
	} {
		lines = append(lines, jsonFields("sluice "+command+" => ", reflect.TypeOf(doc))...)
	}
	require.NoError(t, apirecord.Check("../../api/sluice.txt", lines))
}

// jsonFields returns the path and type of every value in a document.
func jsonFields(path string, t reflect.Type) (lines []string) {
	switch kind := t.Kind(); {
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{path + " string"}
	case kind == reflect.Pointer:
		return jsonFields(path, t.Elem())
	case kind == reflect.Slice:
		return jsonFields(path+"[]", t.Elem())
	case kind != reflect.Struct:
		return []string{path + " " + strings.TrimRight(kind.String(), "0123456789")}
	}
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case f.Anonymous && name == "":
			lines = append(lines, jsonFields(path, f.Type)...)
		case !f.IsExported() || name == "-":
		case name == "":
			lines = append(lines, jsonFields(path+"."+f.Name, f.Type)...)
		case options != "": // it may be absent
			lines = append(lines, jsonFields(path+"."+name+"?", f.Type)...)
		default:
			lines = append(lines, jsonFields(path+"."+name, f.Type)...)
		}
	}
	return lines
}

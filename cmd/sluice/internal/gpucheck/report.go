package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/template"

	"github.com/sluice/sluice/internal/bytesize"
)

// report is all that a run has found so far.
type report struct {
	Date, Commit string
	Card         card
	Rows         []row
	Smoke, Bench string // as the commands printed them
	Passes       int
	Workloads    []*workload
}

type row struct {
	Step string
	outcome
	Seconds float64
}

func (r *report) failed() (names []string) {
	for _, row := range r.Rows {
		if row.Verdict == fail {
			names = append(names, row.Step)
		}
	}
	return names
}

// Compared reports whether any allocator has replayed a trace.
func (r *report) Compared() bool {
	return slices.ContainsFunc(r.Workloads, func(w *workload) bool { return len(w.Results) > 0 })
}

// TimedPython reports whether any of those was called from Python.
func (r *report) TimedPython() bool {
	return slices.ContainsFunc(r.Workloads, func(w *workload) bool {
		return slices.ContainsFunc(w.Results, func(r result) bool { return r.LoopNsEach > 0 })
	})
}

//go:embed report.md.tmpl
var reportText string

var reportTemplate = template.Must(template.New("report").Funcs(template.FuncMap{
	"size":  bytesize.Format,
	"ratio": func(a, b int64) string { return fmt.Sprintf("%.3f", float64(a)/float64(b)) },
	"trim":  strings.TrimSpace,
	"cell":  cell,
}).Parse(reportText))

// cell fits any text into a cell of a table. The log has what it cuts off.
func cell(text string) string {
	const most = 300
	line := []rune(strings.Join(strings.Fields(strings.ReplaceAll(text, "\n", "; ")), " "))
	if len(line) > most {
		line = append(line[:most], '…')
	}
	return strings.ReplaceAll(string(line), "|", `\|`)
}

func (r *report) save(path string) ([]byte, error) {
	var text bytes.Buffer
	if err := reportTemplate.Execute(&text, r); err != nil {
		return nil, err
	}
	return text.Bytes(), os.WriteFile(path, text.Bytes(), 0o644)
}

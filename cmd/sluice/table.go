package main

import (
	"strings"
	"text/tabwriter"
)

func (a *app) printTable(rows [][]string) {
	w := tabwriter.NewWriter(a.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = plain(cell)
		}
		_, _ = w.Write([]byte(strings.Join(cells, "\t") + "\n")) // a.out keeps the error
	}
	_ = w.Flush()
}

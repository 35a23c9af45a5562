package main

import (
	"strings"
	"text/tabwriter"
)

func (a *app) printTable(rows [][]string) {
	w := tabwriter.NewWriter(a.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = w.Write([]byte(strings.Join(row, "\t") + "\n")) // a.out keeps the error
	}
	_ = w.Flush()
}

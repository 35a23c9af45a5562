package main

import (
	"io"
	"os"

	"golang.org/x/term"
)

// terminal returns f if a person is watching it, and else nil.
func terminal(f *os.File) io.Writer {
	if !term.IsTerminal(int(f.Fd())) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return f
}

// showStatus replaces the terminal's last line.
func (a *app) showStatus(text string) {
	_, _ = io.WriteString(a.terminal, "\r"+text+"\x1b[K") // the run matters more than its progress
}

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// command is one run of a program.
type command struct {
	path  string
	args  []string
	env   []string // the whole environment; nil for this process's
	limit time.Duration
}

// runner runs commands, and keeps all that they print in one log.
type runner struct{ log *os.File }

// run returns the command's standard output, also if it failed.
func (r runner) run(ctx context.Context, c command) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.limit, fmt.Errorf("its time limit of %s was reached", c.limit))
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.path, c.args...)
	cmd.Env = c.env
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&stdout, r.log), io.MultiWriter(&stderr, r.log)
	// SIGQUIT makes a Go program that hangs print its stacks. It is killed if that does not end it.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) }
	cmd.WaitDelay = 3 * time.Second
	if _, err := fmt.Fprintf(r.log, "\n== %s\n", cmd); err != nil {
		return "", err
	}
	err := cmd.Run()
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case stderr.Len() > 0:
		err = fmt.Errorf("%w: %s", err, complaint(filepath.Base(c.path), stderr.String()))
	}
	return stdout.String(), err
}

// runJSON decodes the standard output of a command that succeeds.
func runJSON[T any](ctx context.Context, r runner, c command) (document T, err error) {
	stdout, err := r.run(ctx, c)
	if err != nil {
		return document, err
	}
	if err := json.Unmarshal([]byte(stdout), &document); err != nil {
		return document, fmt.Errorf("the output of %s: %w", filepath.Base(c.path), err)
	}
	return document, nil
}

// complaint picks the line that gives the cause: Python's last, or a Go program's first.
func complaint(program, stderr string) string {
	lines := strings.Split(strings.TrimSpace(stderr), "\n")
	if program == python {
		return lines[len(lines)-1]
	}
	return lines[0]
}

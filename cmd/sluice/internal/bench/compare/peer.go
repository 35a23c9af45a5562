package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// peer is the path of the harness, or empty.
type peer string

// figures are the numbers among the key=value pairs that the harness prints.
type figures map[string]float64

// get returns NaN for a figure that is missing.
func (f figures) get(key string) float64 {
	if value, ok := f[key]; ok {
		return value
	}
	return math.NaN()
}

func (p peer) run(args ...string) (figures, error) {
	if p == "" {
		return nil, nil
	}
	cmd := exec.CommandContext(context.Background(), string(p), args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmd, err)
	}
	found := figures{}
	for field := range strings.FieldsSeq(string(out)) {
		key, text, _ := strings.Cut(field, "=")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			found[key] = value
		}
	}
	return found, nil
}

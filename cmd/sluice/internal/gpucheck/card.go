package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// card is an entry of `sluice devices --json`.
type card struct {
	Spec      string `json:"device"`
	Name      string `json:"name"`
	Driver    string `json:"driver"`
	Memory    int64  `json:"memory"`
	Simulated bool   `json:"simulated"`
}

type deviceList struct {
	Backends []struct {
		Devices []card `json:"devices"`
		Error   string `json:"error"`
	} `json:"backends"`
}

// findCard returns the card that -device names, or else the first accelerator.
func (s *session) findCard(ctx context.Context) (card, error) {
	list, err := runJSON[deviceList](ctx, s.runner, s.sluice(30*time.Second, "devices", "--json"))
	if err != nil {
		return card{}, fmt.Errorf("sluice devices: %w", err)
	}
	missing := errors.New("there is no accelerator")
	if s.device != "" {
		missing = fmt.Errorf("there is no accelerator %q", s.device)
	}
	for _, backend := range list.Backends {
		for _, c := range backend.Devices {
			if c.Spec != "host" && (s.device == "" || s.device == c.Spec) {
				return s.describe(ctx, c), nil
			}
		}
		if backend.Error != "" {
			missing = errors.Join(missing, errors.New(backend.Error))
		}
	}
	return card{}, missing
}

// describe adds what the binding cannot know.
func (s *session) describe(ctx context.Context, c card) card {
	// The simulator as a shared library looks like any driver to the binding. Only its cards' name tells.
	c.Simulated = c.Simulated || strings.Contains(strings.ToLower(c.Name), "simulated")
	if _, cuda := c.cudaIndex(); !cuda || c.Simulated {
		return c
	}
	// The driver's own API gives only the CUDA version that it supports.
	query := command{path: "nvidia-smi", args: []string{"--query-gpu=driver_version", "--format=csv,noheader"}, limit: 10 * time.Second}
	if versions, err := s.run(ctx, query); err == nil {
		version, _, _ := strings.Cut(versions, "\n")
		c.Driver += ", release " + version
	}
	return c
}

func (c card) cudaIndex() (index string, ok bool) { return strings.CutPrefix(c.Spec, "cuda:") }

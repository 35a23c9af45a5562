// Package testbuild builds this module's programs for tests that run them.
package testbuild

import (
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
)

// Go runs the go command, such as "build -o FILE ./cmd/sluice", at the top of the module.
func Go(args ...string) error {
	modFile, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("go env GOMOD: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(modFile)))
	if err := dependOn(root); err != nil {
		return err
	}
	cmd := exec.Command("go", args...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// dependOn lists every directory. go test sees only the files that a test reads
// itself, and would otherwise repeat a cached result after the program has changed.
func dependOn(root string) error {
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "dist") {
			return fs.SkipDir
		}
		return err
	})
}

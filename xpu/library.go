//go:build cgo && !fake

package xpu

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/dl"
)

const simulated = false

// libraryNames are XRE 5's, XRE 4's and the link that not every install has.
var libraryNames = []string{"libxpurt.so.2", "libxpurt.so.1", "libxpurt.so"}

// knownDirectories returns where the vendor's packages put the runtime.
func knownDirectories() (dirs []string) {
	for _, env := range slices.Concat(dl.Directories("CONDA_PREFIX"), dl.Directories("VIRTUAL_ENV")) {
		dirs = append(dirs, filepath.Join(env, "xcudart", "lib"))
	}
	dirs = append(dirs, "/opt/xre/so", "/usr/local/xpu/lib64")
	versioned, _ := filepath.Glob("/usr/local/xpu-*/lib64") // the pattern is well formed
	slices.Reverse(versioned)
	return append(dirs, versioned...)
}

func openLibrary(int) (dl.Resolver, error) {
	dirs := knownDirectories()
	candidates := slices.Clone(libraryNames)
	for _, dir := range dirs {
		for _, name := range libraryNames {
			path := filepath.Join(dir, name)
			if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
				candidates = append(candidates, path)
			}
		}
	}
	var faults string // of libraries that are there but do not load
	for _, name := range candidates {
		resolve, err := dl.Open(name)
		if err == nil {
			return resolve, nil
		}
		if filepath.IsAbs(name) || err.Error() != name+": cannot open shared object file: No such file or directory" {
			faults += fmt.Sprintf("; loading %s: %v", name, err)
		}
	}
	return nil, fmt.Errorf("looked for Kunlunxin's runtime, %s, on the library path and in %s%s",
		strings.Join(libraryNames, " or "), strings.Join(dirs, ", "), faults)
}

// openBeside loads the first library in the runtime's own directory that matches
// one of the patterns, or returns nil. It looks nowhere else, because XRE 5 does
// not start if its libraries come from two directories.
func openBeside(runtime dl.Resolver, patterns []string) dl.Resolver {
	file, err := filepath.EvalSymlinks(dl.FileOf(runtime(symbols[0])))
	if err != nil {
		return nil
	}
	dir := filepath.Dir(file)
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(dir), pattern) // the patterns are well formed
		for _, name := range names {
			// Without a slash, the dynamic linker would search its path for the name.
			if resolve, err := dl.Open(dir + "/" + name); err == nil {
				return resolve
			}
		}
	}
	return nil
}

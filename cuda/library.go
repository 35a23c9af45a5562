//go:build cgo && !fake

package cuda

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/dl"
)

const simulated = false

// driverDirectories are where distributions and container runtimes put NVIDIA's driver.
var driverDirectories = []string{
	"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib",
	"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib",
}

// openLibrary passes over the libcuda.so.1 of Kunlunxin's XRE 5, whose cards
// belong to package xpu. That library is never called, but it is still loaded
// first, so that the plain name keeps the meaning that other code expects.
func openLibrary() (dl.Resolver, error) {
	resolve, err := dl.Open(libraryName)
	if err != nil {
		return nil, err
	}
	first := dl.FileOf(resolve("cuInit"))
	if !isLookAlike(first) {
		return resolve, nil
	}
	why := fmt.Errorf("%s is Kunlunxin's look-alike, whose cards open as xpu:N, and no other was usable", first)
	for _, dir := range slices.Concat(dl.Directories("LD_LIBRARY_PATH"), driverDirectories) {
		path := filepath.Join(dir, libraryName)
		if _, err := os.Stat(path); err != nil || isLookAlike(path) {
			continue
		}
		if resolve, err = dl.Open(path); err == nil {
			return resolve, nil
		}
		why = fmt.Errorf("%w; %w", why, err)
	}
	return nil, why
}

// isLookAlike goes by names, since the look-alike copies NVIDIA's symbols and
// even its version numbers. It is usually a link; where packaging has made a
// copy of that, the file's own SONAME still tells.
func isLookAlike(path string) bool {
	var names []string
	if target, err := filepath.EvalSymlinks(path); err == nil {
		names = append(names, filepath.Base(target))
	}
	if file, err := elf.Open(path); err == nil {
		sonames, _ := file.DynString(elf.DT_SONAME) // none, if it cannot be read
		names = append(names, sonames...)
		_ = file.Close() // it was only read
	}
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "libxpucuda") })
}

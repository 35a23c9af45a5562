//go:build cgo

package dl

import (
	"fmt"
	"slices"
	"strings"
)

// Table holds the addresses of a library's functions, with 0 for those it lacks.
type Table []uintptr

// Table resolves the symbols. The library must have as many of the first as are required.
func (resolve Resolver) Table(symbols []string, required int) (Table, error) {
	t := make(Table, len(symbols))
	var missing []string
	for i, name := range symbols {
		if t[i] = uintptr(resolve(name)); t[i] == 0 && i < required {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("lacks %s", strings.Join(missing, ", "))
	}
	return t, nil
}

// Has reports whether the library offers all of the functions.
func (t Table) Has(functions ...int) bool {
	return !slices.ContainsFunc(functions, func(f int) bool { return t[f] == 0 })
}

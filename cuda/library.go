//go:build cgo && !fake

package cuda

import "github.com/sluice/sluice/internal/dl"

const simulated = false

func openLibrary() (dl.Resolver, error) { return dl.Open(libraryName) }

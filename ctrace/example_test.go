package ctrace_test

import (
	"fmt"

	_ "github.com/sluice/sluice/ctrace"
)

func serve() { fmt.Println("serving") }

// The import is all that a program needs. Nothing shows until C code crashes.
func Example() {
	serve()
	// Output: serving
}

//go:build cgo

package ctrace

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter -fasynchronous-unwind-tables
#cgo LDFLAGS: -ldl
#cgo !nolibbacktrace LDFLAGS: -lbacktrace
#cgo nolibbacktrace CFLAGS: -DSLUICE_NO_LIBBACKTRACE
#include "ctrace.h"
*/
import "C"

import (
	"os"
	"runtime"
)

func init() {
	C.sluice_ctrace_init(C.bool(os.Getenv("SLUICE_CTRACE") != "pc"))
	// The runtime panics if another package's hook came first, and that one stays.
	defer func() { _ = recover() }()
	runtime.SetCgoTraceback(0, C.sluice_ctrace_collect, nil, C.sluice_ctrace_describe)
}

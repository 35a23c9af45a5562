package observe

import (
	"cmp"
	"reflect"
	"runtime"
	"slices"
	"strings"
)

const maxFrames = 48

// Stack is a call stack, innermost first, padded with zeros.
type Stack [maxFrames]uintptr

// Frame is one call in a stack.
type Frame struct {
	Function string
	File     string
	Line     int
}

var modulePath = strings.TrimSuffix(reflect.TypeFor[Frame]().PkgPath(), "internal/observe")

// Frames begins at the user's line, past the library's own that allocate for it.
// A nil Stack has none.
func (s *Stack) Frames() []Frame {
	if s == nil {
		return nil
	}
	pcs := s[:]
	if end := slices.Index(pcs, 0); end >= 0 {
		pcs = pcs[:end]
	}
	var frames []Frame
	for rest, more := runtime.CallersFrames(pcs), true; more; {
		var f runtime.Frame
		f, more = rest.Next()
		if (len(frames) > 0 || !allocatesForCaller(f.Function)) && f.Function != "runtime.goexit" {
			frames = append(frames, Frame{f.Function, f.File, f.Line})
		}
	}
	return frames
}

func allocatesForCaller(function string) bool {
	inside, ours := strings.CutPrefix(function, modulePath)
	pkg, _, _ := strings.Cut(inside, ".")
	return ours && slices.Contains([]string{"memory", "tensor", "tensor/op", "tensor/ops"}, pkg)
}

// compareStacks orders call stacks by their files and lines.
func compareStacks(a, b []Frame) int {
	return slices.CompareFunc(a, b, func(a, b Frame) int {
		return cmp.Or(strings.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
}

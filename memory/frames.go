package memory

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
)

// Frame is one call in a stack.
type Frame struct {
	Function string
	File     string
	Line     int
}

var modulePath = strings.TrimSuffix(reflect.TypeFor[Frame]().PkgPath(), "memory")

// frames begins at the user's line, past the library's own that allocate for it.
func (s *stack) frames() []Frame {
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
		if f, more = rest.Next(); (len(frames) > 0 || !allocatesForCaller(f.Function)) && f.Function != "runtime.goexit" {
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

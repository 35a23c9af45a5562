//go:build cgo

package cuda

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	ptxComment = regexp.MustCompile(`"[^"\n]*"|//.*|(?s:/\*.*?\*/)`) // a string may look like one
	ptxEntry   = regexp.MustCompile(`\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?`)
	ptxType    = regexp.MustCompile(`\.[bsuf](8|16|32|64|128)\b`)
	ptxLength  = regexp.MustCompile(`\[\s*(\d+)\s*\]`)
)

// declaredParams returns the sizes of each kernel's parameters, from PTX that the
// driver has accepted. Drivers before CUDA 12.4 cannot be asked for them.
func declaredParams(ptx string) map[string][]int {
	kernels := map[string][]int{}
	for _, entry := range ptxEntry.FindAllStringSubmatch(ptxComment.ReplaceAllString(ptx, " "), -1) {
		var sizes []int
		for _, param := range strings.Split(entry[2], ".param")[1:] {
			sizes = append(sizes, numberIn(param, ptxType, 64)/8*numberIn(param, ptxLength, 1))
		}
		kernels[entry[1]] = sizes
	}
	return kernels
}

func numberIn(text string, pattern *regexp.Regexp, otherwise int) int {
	if m := pattern.FindStringSubmatch(text); m != nil {
		if n, err := strconv.Atoi(m[1]); err == nil {
			return n
		}
	}
	return otherwise
}

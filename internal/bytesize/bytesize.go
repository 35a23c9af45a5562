// Package bytesize reads and prints amounts of memory as people write them.
package bytesize

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Binary units.
const (
	KiB int64 = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
	PiB
)

// A bare letter is binary, as in docker; Ki to Pi are Kubernetes' spelling.
var units = map[string]int64{
	"": 1, "b": 1, "byte": 1, "bytes": 1,
	"k": KiB, "ki": KiB, "kib": KiB, "kb": 1e3,
	"m": MiB, "mi": MiB, "mib": MiB, "mb": 1e6,
	"g": GiB, "gi": GiB, "gib": GiB, "gb": 1e9,
	"t": TiB, "ti": TiB, "tib": TiB, "tb": 1e12,
	"p": PiB, "pi": PiB, "pib": PiB, "pb": 1e15,
}

var syntax = regexp.MustCompile(`^([-+]?(?:\d+(?:\.\d+)?|\.\d+))[\s\p{Zs}]*([a-zA-Z]*)$`)

// Parse reads a positive size such as 20GiB, "20 GB", 512m, 1.5g or 4096. The
// arithmetic is exact, and a part of a byte that a unit leaves over is dropped.
func Parse(text string) (int64, error) {
	if strings.Contains(text, ",") {
		return 0, fmt.Errorf("%q is ambiguous: write decimals with a point and no separators, as in 1.5GB or 1500MB", text)
	}
	parts := syntax.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return 0, fmt.Errorf("%q is not a size: write a number and a unit, as in 20GiB, 512m or 1.5GB", text)
	}
	unit, ok := units[strings.ToLower(parts[2])]
	if !ok {
		return 0, fmt.Errorf("%q has the unknown unit %q: use KiB, MiB, GiB, TiB, or kB, MB, GB, TB", text, parts[2])
	}
	if unit == 1 && strings.Contains(parts[1], ".") {
		return 0, fmt.Errorf("%q is not a whole number of bytes: add a unit, as in 1.5GiB", text)
	}
	amount, ok := new(big.Rat).SetString(parts[1])
	if !ok {
		return 0, fmt.Errorf("%q has too many digits", text)
	}
	amount.Mul(amount, big.NewRat(unit, 1))
	size := new(big.Int).Quo(amount.Num(), amount.Denom())
	switch {
	case size.Sign() <= 0:
		return 0, fmt.Errorf("%q is too small: a size is at least one byte", text)
	case !size.IsInt64():
		return 0, fmt.Errorf("%q is too large: a size is less than 8 EiB", text)
	}
	return size.Int64(), nil
}

// Format prints n in the largest binary unit that it reaches, to two decimals.
func Format(n int64) string {
	value, unit := float64(n), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"} {
		if value < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 2, 64), ".00") + " " + unit
}

package memory

import "strconv"

// Kind says which memory a buffer lies in. The zero value is none.
type Kind uint8

const (
	// KindDevice is the device's main memory.
	KindDevice Kind = iota + 1
	// KindHost is host memory, from [Pool.AllocHost].
	KindHost
	// KindL3 is the device's L3, from [Pool.AllocL3] or [Pool.AllocPreferL3].
	KindL3
	// KindBorrowed is someone else's device memory, from [Stream.Borrow].
	KindBorrowed
)

// String returns "device", "host", "l3" or "borrowed".
func (k Kind) String() string {
	if k < KindDevice || k > KindBorrowed {
		return "Kind(" + strconv.Itoa(int(k)) + ")"
	}
	return [...]string{KindDevice: "device", KindHost: "host", KindL3: "l3", KindBorrowed: "borrowed"}[k]
}

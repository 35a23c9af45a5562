package backend

import "github.com/sluice/sluice/device"

// Status explains one of a vendor's codes. The zero Status is an unknown code.
type Status struct {
	Name    string
	Kind    error // one of package device's Err values, or nil
	Meaning string
}

// Explain describes a call that returned the code. Index is -1 if it concerned no card.
func (s Status) Explain(backend string, index int, call string, code int) *device.Error {
	text := "unrecognised status"
	if s.Name != "" {
		text = s.Name + ": " + s.Meaning
	}
	return &device.Error{Backend: backend, Index: index, Call: call, Code: code, Text: text, Kind: s.Kind}
}

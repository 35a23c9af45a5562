//go:build fake && cgo

package fake

// Connect lets this CUDA device reach the memory of owner, once the driver is
// told to allow it. Connect both ways for the usual pair of cards, and do so
// before opening them. Without it a private device reaches no other.
func (s *Sim) Connect(owner *Sim) {
	s.t.Helper()
	if owner == nil || !s.dev.Connect(owner.dev) {
		s.t.Fatalf("fake: Connect needs two different, live CUDA devices")
	}
}

// Sharing is what a CUDA device's physical handles can be made ready for.
type Sharing int

// The kinds of card, by what their handles can do.
const (
	// ShareLocally is export as a POSIX file descriptor, and GPUDirect RDMA.
	ShareLocally Sharing = iota
	// ShareFabric adds fabric handles.
	ShareFabric
	// ShareFabricDenied claims fabric handles and refuses to create one, like a
	// machine with no IMEX channel.
	ShareFabricDenied
	// ShareBrokenRDMA claims RDMA and fails to set access to such a handle, as WSL 2 does.
	ShareBrokenRDMA
	// ShareNothing neither claims nor has any of these.
	ShareNothing
)

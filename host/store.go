package host

import "golang.org/x/sys/unix"

// store holds the memory of all physical handles in one sparse memfd, because
// a descriptor each would soon pass the process's limit. The file is open only
// while some extent of it is in use.
type store struct {
	fd    int
	inUse int
	end   int64
	holes map[int64][]int64 // offsets of returned extents, by size
}

// take returns the offset of an unused extent.
func (s *store) take(size int64) (int64, error) {
	if holes := s.holes[size]; len(holes) > 0 {
		s.holes[size] = holes[:len(holes)-1]
		s.inUse++
		return holes[len(holes)-1], nil
	}
	if s.inUse == 0 {
		fd, err := unix.MemfdCreate("sluice", unix.MFD_CLOEXEC)
		if err != nil {
			return 0, systemError("memfd_create", err)
		}
		*s = store{fd: fd, holes: map[int64][]int64{}}
	}
	if err := unix.Ftruncate(s.fd, s.end+size); err != nil {
		s.closeIfUnused()
		return 0, systemError("ftruncate", err)
	}
	s.end += size
	s.inUse++
	return s.end - size, nil
}

// give returns an extent's pages to the kernel.
func (s *store) give(offset, size int64) error {
	for {
		err := unix.Fallocate(s.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, size)
		if err == nil {
			break
		}
		if err != unix.EINTR {
			return systemError("fallocate", err)
		}
	}
	s.holes[size] = append(s.holes[size], offset)
	s.inUse--
	s.closeIfUnused()
	return nil
}

// resident returns how much memory the kernel has given the file.
func (s *store) resident() int64 {
	var stat unix.Stat_t
	if s.inUse == 0 || unix.Fstat(s.fd, &stat) != nil {
		return 0
	}
	return stat.Blocks * 512
}

func (s *store) closeIfUnused() {
	if s.inUse == 0 {
		_ = unix.Close(s.fd) // Linux frees the descriptor whatever it returns, and there is nothing to flush
		*s = store{}
	}
}

// Package hostmem tells how much of the machine's memory this process may use.
package hostmem

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	noLimit = math.MaxInt64
	// Version 1 of cgroups shows the lack of a limit as a number above this.
	leastUnlimited = 1 << 62
)

// Capacity is the most memory that this process could ever hold.
func Capacity() (int64, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return 0, os.NewSyscallError("sysinfo", err)
	}
	return min(int64(info.Totalram)*int64(info.Unit), cgroupLimit(os.DirFS("/"))), nil
}

// Available is how much more memory this process could make resident now, without
// swap: the least of the kernel's MemAvailable and the room under each cgroup limit.
// Both count the page cache as free. If nothing can be read, it is [math.MaxInt64].
func Available() int64 { return available(os.DirFS("/")) }

func available(root fs.FS) int64 {
	room := int64(noLimit)
	if kib, ok := number(root, "proc/meminfo", "MemAvailable:"); ok {
		room = min(kib, noLimit>>10) << 10
	}
	for _, c := range cgroups(root) {
		room = min(room, max(0, c.limit-c.used(root)))
	}
	return room
}

// MaxMapCount is how many areas of memory the kernel lets a process have. If the
// kernel will not say, it is Linux's default.
func MaxMapCount() int {
	for _, line := range lines(os.DirFS("/"), "proc/sys/vm/max_map_count") {
		if count, err := strconv.Atoi(line); err == nil {
			return count
		}
	}
	return 65530
}

// cgroupLimit returns the least memory limit on the process's cgroups and their
// ancestors.
func cgroupLimit(root fs.FS) int64 {
	limit := int64(noLimit)
	for _, c := range cgroups(root) {
		limit = min(limit, c.limit)
	}
	return limit
}

// cgroup is a group that holds the process, with a limit on its memory.
type cgroup struct {
	v2    bool
	dir   string
	limit int64
}

// used returns what the group holds besides the page cache, which the kernel would
// reclaim. Shared memory is not on the lists of file pages, so it counts.
func (c cgroup) used(root fs.FS) int64 {
	file, prefix := "memory.current", ""
	if !c.v2 {
		file, prefix = "memory.usage_in_bytes", "total_"
	}
	usage, _ := number(root, path.Join(c.dir, file), "")
	stat := lines(root, path.Join(c.dir, "memory.stat"))
	for _, list := range []string{"active_file ", "inactive_file "} {
		cache, _ := numberIn(stat, prefix+list)
		usage = max(0, usage-cache)
	}
	return usage
}

// cgroups returns those of the process's cgroups and their ancestors that have a
// limit. A file that is missing or unreadable sets none.
func cgroups(root fs.FS) (all []cgroup) {
	mounts := lines(root, "proc/self/mountinfo")
	for _, line := range lines(root, "proc/self/cgroup") {
		fields := strings.SplitN(line, ":", 3) // id:controllers:group
		if len(fields) != 3 {
			continue
		}
		v2 := fields[1] == ""
		if !v2 && !namesMemory(fields[1]) {
			continue
		}
		for _, line := range mounts {
			if m, ok := parseMount(line); ok && m.v2 == v2 {
				all = append(all, m.cgroups(root, fields[2])...)
			}
		}
	}
	return all
}

// mount is a cgroup hierarchy that can limit memory.
type mount struct {
	v2    bool
	group string // the cgroup that appears at dir; a container sees only its own
	dir   string
}

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// parseMount reads a line of mountinfo, as proc(5) describes it.
func parseMount(line string) (mount, bool) {
	before, after, _ := strings.Cut(line, " - ")
	place, kind := strings.Split(before, " "), strings.Split(after, " ")
	if len(place) < 5 || len(kind) < 3 {
		return mount{}, false
	}
	m := mount{v2: kind[0] == "cgroup2", group: unescapeMount.Replace(place[3]), dir: unescapeMount.Replace(place[4])}
	return m, m.v2 || kind[0] == "cgroup" && namesMemory(kind[2])
}

func (m mount) cgroups(root fs.FS, group string) (all []cgroup) {
	below, ok := strings.CutPrefix(group+"/", strings.TrimSuffix(m.group, "/")+"/")
	if !ok || slices.Contains(strings.Split(below, "/"), "..") {
		return nil // the group lies outside what is mounted
	}
	add := func(group, file, prefix string) {
		dir := path.Join(".", m.dir, group)
		if limit, ok := number(root, path.Join(dir, file), prefix); ok && limit < leastUnlimited {
			all = append(all, cgroup{v2: m.v2, dir: dir, limit: limit})
		}
	}
	file := "memory.max"
	if !m.v2 {
		file = "memory.limit_in_bytes"
		// Version 1 also tells the limit of ancestors above the mount, though not their use.
		add(below, "memory.stat", "hierarchical_memory_limit ")
	}
	for dir := path.Clean("/" + below); ; dir = path.Dir(dir) {
		add(dir, file, "")
		if dir == "/" {
			return all
		}
	}
}

func namesMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

// number returns the count that follows prefix on a line of a file, if there is one.
func number(root fs.FS, name, prefix string) (int64, bool) {
	return numberIn(lines(root, name), prefix)
}

func numberIn(lines []string, prefix string) (int64, bool) {
	for _, line := range lines {
		if text, ok := strings.CutPrefix(line, prefix); ok {
			text = strings.TrimSpace(strings.TrimSuffix(text, "kB"))
			if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= 0 {
				return n, true
			}
		}
	}
	return 0, false
}

func lines(root fs.FS, name string) []string {
	data, err := fs.ReadFile(root, name)
	if err != nil {
		return nil
	}
	return strings.Split(string(data), "\n")
}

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

const noLimit = math.MaxInt64

// Capacity is the most memory that this process could ever hold.
func Capacity() (int64, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return 0, os.NewSyscallError("sysinfo", err)
	}
	return min(int64(info.Totalram)*int64(info.Unit), cgroupLimit(os.DirFS("/"))), nil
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
// ancestors. A file that is missing or unreadable sets none.
func cgroupLimit(root fs.FS) int64 {
	limit := int64(noLimit)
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
				limit = min(limit, m.limit(root, fields[2]))
			}
		}
	}
	return limit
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

func (m mount) limit(root fs.FS, group string) int64 {
	limit := int64(noLimit)
	below, ok := strings.CutPrefix(group+"/", strings.TrimSuffix(m.group, "/")+"/")
	if !ok || slices.Contains(strings.Split(below, "/"), "..") {
		return limit // the group lies outside what is mounted
	}
	file := "memory.max"
	if !m.v2 {
		file = "memory.limit_in_bytes"
		// Version 1 also tells the limit of ancestors above the mount.
		limit = number(root, path.Join(".", m.dir, below, "memory.stat"), "hierarchical_memory_limit ")
	}
	for dir := path.Clean("/" + below); ; dir = path.Dir(dir) {
		limit = min(limit, number(root, path.Join(".", m.dir, dir, file), ""))
		if dir == "/" {
			return limit
		}
	}
}

func namesMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

// number returns the count that follows prefix on a line of a file.
func number(root fs.FS, name, prefix string) int64 {
	for _, line := range lines(root, name) {
		if text, ok := strings.CutPrefix(line, prefix); ok {
			if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= 0 {
				return n
			}
		}
	}
	return noLimit
}

func lines(root fs.FS, name string) []string {
	data, err := fs.ReadFile(root, name)
	if err != nil {
		return nil
	}
	return strings.Split(string(data), "\n")
}

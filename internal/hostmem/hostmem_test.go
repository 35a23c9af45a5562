package hostmem

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestCgroupLimit(t *testing.T) {
	const (
		cgroup    = "proc/self/cgroup"
		mountinfo = "proc/self/mountinfo"
		v2        = "30 25 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
		v1        = "40 36 0:36 / /v1/mem rw - cgroup cgroup rw,memory\n41 36 0:37 / /v1/cpu rw - cgroup cgroup rw,cpu\n"
	)
	for name, tc := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"no proc":      {nil, noLimit},
		"v2 unlimited": {map[string]string{cgroup: "0::/a\n", mountinfo: v2, "cg/a/memory.max": "max\n"}, noLimit},
		"v2 own group": {map[string]string{cgroup: "0::/a/b\n", mountinfo: v2, "cg/a/memory.max": "900\n", "cg/a/b/memory.max": "500\n"}, 500},
		"v2 ancestor": {map[string]string{cgroup: "0::/a/b/c\n", mountinfo: v2,
			"cg/a/memory.max": "300\n", "cg/a/b/c/memory.max": "max\n", "cg/a/sibling/memory.max": "1\n"}, 300},
		"v2 namespace":         {map[string]string{cgroup: "0::/\n", mountinfo: v2, "cg/memory.max": "700\n"}, 700},
		"v2 outside namespace": {map[string]string{cgroup: "0::/../x\n", mountinfo: v2, "cg/memory.max": "700\n"}, noLimit},
		"v2 colon in the name": {map[string]string{cgroup: "0::/a:b\n", mountinfo: v2, "cg/a:b/memory.max": "64\n"}, 64},
		"v1 ancestor": {map[string]string{cgroup: "4:memory:/a/b\n1:cpu:/c\n", mountinfo: v1,
			"v1/mem/a/b/memory.limit_in_bytes": "9223372036854771712\n", "v1/mem/a/memory.limit_in_bytes": "400\n",
			"v1/mem/c/memory.limit_in_bytes": "1\n", "v1/cpu/a/memory.limit_in_bytes": "2\n"}, 400},
		"v1 container": {map[string]string{cgroup: "4:cpu,memory:/docker/x/job\n",
			mountinfo: "1 2 0:3 /docker/x /cg ro - cgroup cgroup rw,cpu,memory\n", "cg/job/memory.limit_in_bytes": "200\n"}, 200},
		"v1 hidden ancestor": {map[string]string{cgroup: "4:memory:/pod/x\n", mountinfo: "1 2 0:3 /pod/x /cg ro - cgroup cgroup rw,memory\n",
			"cg/memory.limit_in_bytes": "900\n", "cg/memory.stat": "cache 5\nhierarchical_memory_limit 600\n"}, 600},
		"v1 another group's mount": {map[string]string{cgroup: "4:memory:/docker/xy\n",
			mountinfo: "1 2 0:3 /docker/x /cg ro - cgroup cgroup rw,memory\n", "cg/memory.limit_in_bytes": "200\n"}, noLimit},
		"hybrid": {map[string]string{cgroup: "4:memory:/a\n0::/b\n", mountinfo: v1 + v2,
			"v1/mem/a/memory.limit_in_bytes": "800\n", "cg/b/memory.max": "850\n", "cg/a/memory.max": "1\n"}, 800},
		"escaped mount point": {map[string]string{cgroup: "0::/\n", mountinfo: `1 2 0:3 / /my\040cg rw - cgroup2 none rw`, "my cg/memory.max": "50"}, 50},
		"garbage":             {map[string]string{cgroup: "x\n0::/\n", mountinfo: "1 - 2\n" + v2, "cg/memory.max": "-5\n"}, noLimit},
	} {
		t.Run(name, func(t *testing.T) {
			root := fstest.MapFS{}
			for file, text := range tc.files {
				root[file] = &fstest.MapFile{Data: []byte(text)}
			}
			assert.Equal(t, tc.want, cgroupLimit(root))
		})
	}
}

func TestAvailableIsTheLeastOfTheMachinesAndEachCgroups(t *testing.T) {
	const (
		meminfo = "MemTotal:  9000 kB\nMemFree:   1 kB\nMemAvailable:    8 kB\n"
		v2      = "30 25 0:26 / /cg rw - cgroup2 cgroup2 rw\n"
		v1      = "40 36 0:36 / /cg rw - cgroup cgroup rw,memory\n"
	)
	for name, tc := range map[string]struct {
		mount string
		files map[string]string
		want  int64
	}{
		"no limit":         {v2, map[string]string{"memory.max": "max\n", "memory.current": "5000\n"}, 8192},
		"a generous limit": {v2, map[string]string{"memory.max": "90000\n", "memory.current": "5000\n"}, 8192},
		"the page cache is free, and shared memory is not": {v2, map[string]string{"a/memory.max": "1000\n", "a/memory.current": "900\n",
			"a/memory.stat": "file 600\nshmem 550\ninactive_file 20\nactive_file 30\n"}, 150},
		"siblings fill the parent": {v2, map[string]string{"a/memory.max": "1000\n", "a/memory.current": "100\n",
			"memory.max": "5000\n", "memory.current": "4700\n"}, 300},
		"over the limit": {v2, map[string]string{"a/memory.max": "1000\n", "a/memory.current": "1001\n"}, 0},
		"unknown use":    {v2, map[string]string{"a/memory.max": "1000\n"}, 1000},
		"v1": {v1, map[string]string{"a/memory.limit_in_bytes": "1000\n", "a/memory.usage_in_bytes": "900\n",
			"a/memory.stat": "inactive_file 1\ntotal_inactive_file 20\ntotal_active_file 30\n"}, 150},
		"v1 hidden ancestor": {v1, map[string]string{"a/memory.limit_in_bytes": "9223372036854771712\n", "a/memory.usage_in_bytes": "100\n",
			"a/memory.stat": "hierarchical_memory_limit 600\n"}, 500},
	} {
		t.Run(name, func(t *testing.T) {
			root := fstest.MapFS{
				"proc/meminfo":        {Data: []byte(meminfo)},
				"proc/self/cgroup":    {Data: []byte("4:memory:/a\n0::/a\n")},
				"proc/self/mountinfo": {Data: []byte(tc.mount)},
			}
			for file, text := range tc.files {
				root["cg/"+file] = &fstest.MapFile{Data: []byte(text)}
			}
			assert.Equal(t, tc.want, available(root))
		})
	}
	assert.EqualValues(t, noLimit, available(fstest.MapFS{}))
}

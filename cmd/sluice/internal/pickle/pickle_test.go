package pickle_test

import (
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/pickle"
)

func load(data string) (pickle.Value, error) { return pickle.Load(strings.NewReader(data), 64<<20) }

func items(list pickle.Value) (all []pickle.Value) {
	for _, item := range list.All() {
		all = append(all, item)
	}
	return all
}

// fromPython has, by protocol, what Python 3.11 writes for:
//
//	s, loop = [7, 8], []
//	loop.append(loop)
//	{"ints": [0, 255, 256, 65536, 2**31, 2**64-1, -1, -2**63], "other": (None, True, 1.5, 2**64),
//	 "text": "é", "a": s, "b": s, "loop": loop, "tuples": [(), (1,), (1, 2), (1, 2, 3)], "one": {"k": 1}}
var fromPython = map[int]string{
	2: "80027d7100285804000000696e747371015d7102284b004bff4d00014a000001008a0500000080008a09ffffffffffffffff004affffffff8a080000" +
		"0000000000806558050000006f746865727103284e88473ff80000000000008a09000000000000000001747104580400000074657874710558020000" +
		"00c3a9710658010000006171075d7108284b074b08655801000000627109680858040000006c6f6f70710a5d710b680b6158060000007475706c6573" +
		"710c5d710d28294b0185710e4b014b0286710f4b014b024b038771106558030000006f6e6571117d711258010000006b71134b0173752e",
	4: "800495b7000000000000007d94288c04696e7473945d94284b004bff4d00014a000001008a0500000080008a09ffffffffffffffff004affffffff8a" +
		"080000000000000080658c056f7468657294284e88473ff80000000000008a0900000000000000000174948c0474657874948c02c3a9948c0161945d" +
		"94284b074b08658c01629468088c046c6f6f70945d94680b618c067475706c6573945d9428294b0185944b014b0286944b014b024b038794658c036f" +
		"6e65947d948c016b944b0173752e",
}

func unhex(t testing.TB, text string) string {
	data, err := hex.DecodeString(text)
	require.NoError(t, err)
	return string(data)
}

func TestWhatPythonWrites(t *testing.T) {
	for protocol, text := range fromPython {
		root, err := load(unhex(t, text))
		require.NoError(t, err, "protocol %d", protocol)
		assert.Equal(t, 8, root.Len())

		var ints []uint64
		for i, item := range root.Get("ints").All() {
			n, ok := item.Bits()
			assert.True(t, ok)
			assert.Equal(t, i >= 6, item.Kind() == pickle.Negative)
			ints = append(ints, n)
		}
		assert.Equal(t, []uint64{0, 255, 256, 65536, 1 << 31, 1<<64 - 1, 1<<64 - 1, 1 << 63}, ints)
		assert.Equal(t, 4, root.Get("other").Len())
		for _, item := range root.Get("other").All() {
			assert.Equal(t, pickle.Other, item.Kind())
		}
		assert.Equal(t, 4, root.Get("tuples").Len())
		for i, tuple := range root.Get("tuples").All() {
			assert.Equal(t, i, tuple.Len())
		}
		assert.Equal(t, "é", root.Get("text").Text())
		assert.Equal(t, pickle.Natural, root.Get("one").Get("k").Kind())
		assert.Equal(t, pickle.Absent, root.Get("none").Get("deeper").Kind())

		assert.Equal(t, 2, root.Get("b").Len(), "a list is stored before it is filled")
		assert.False(t, root.Get("a").Visit())
		assert.True(t, root.Get("b").Visit())
		assert.True(t, root.Get("loop") == items(root.Get("loop"))[0])
	}
}

func TestSetsBytesAndRepeatedKeys(t *testing.T) {
	root, err := load("\x80\x05}(\x8c\x01s\x8f(K\x01K\x02\x90\x8c\x01f(K\x01\x91\x8c\x01bK\x01\x8c\x01bC\x02hiu.")
	require.NoError(t, err)
	assert.Equal(t, 2, root.Get("s").Len())
	assert.Equal(t, 1, root.Get("f").Len())
	assert.Equal(t, pickle.Other, root.Get("b").Kind())
}

func TestCodeIsRefused(t *testing.T) {
	cases := map[string]string{
		"\x80\x02cbuiltins\nprint\n)R.":                  `"builtins.print"`,
		"\x80\x04\x8c\x05torch\x8c\x07Tensor\x1b\x93)R.": `"torch.Tensor\x1b"`,
	}
	for _, op := range []byte("RbioPQ\x81\x82\x83\x84\x92\x97\x98") {
		cases["\x80\x05NN"+string([]byte{op})+"."] = "byte 4: "
	}
	for data, want := range cases {
		_, err := load(data)
		assert.ErrorIs(t, err, pickle.ErrCode)
		assert.ErrorContains(t, err, want)
	}
}

var refusals = map[string]string{
	"\x80\x06N.":                            "byte 0: pickle protocol 6",
	"\x80\x04.":                             "does not end with one whole value",
	"\x80\x04NN.":                           "does not end with one whole value",
	"\x80\x04N.N":                           "byte 3: more data follows",
	"\x80\x04a.":                            "lacks its operand",
	"\x80\x04](Na.":                         "lacks its operand",
	"\x80\x04]e.":                           "has no start",
	"\x80\x04}Na.":                          "do not suit their container",
	"\x80\x04}(Nu.":                         "do not suit their container",
	"\x80\x04h\x05.":                        "refers to object 5",
	"\x80\x04Nr\xff\xff\xff\xff.":           "object 4294967295 is stored before object 0",
	"\x80\x04\xff":                          "0xff is no instruction",
	"\x80\x04X\xff\xff\xff\xff":             "string or number of more than 16 MiB",
	"\x80\x04X\xff\xff\xff\x00short":        "truncated",
	"\x80\x04" + strings.Repeat("](", 1001): "nested more than 1000 deep",
}

func TestRefusals(t *testing.T) {
	for data, want := range refusals {
		_, err := load(data)
		assert.ErrorContains(t, err, want)
	}
}

func TestCutAnywhere(t *testing.T) {
	whole := unhex(t, fromPython[4])
	for n := range len(whole) {
		_, err := load(whole[:n])
		require.ErrorContains(t, err, "truncated", "cut at %d", n)
	}
}

func TestEveryKindOfGrowthIsCounted(t *testing.T) {
	for name, more := range map[string]string{
		"objects": "N0", "containers": "]0", "strings": "\x8c\x01x0", "items": "h\x00a", "memo": "\x94",
	} {
		_, err := pickle.Load(strings.NewReader("\x80\x04]\x94"+strings.Repeat(more, 2000)+"."), 4096)
		assert.ErrorContains(t, err, "more than 4 KiB of memory", name)
	}
	_, err := load("\x80\x04]\x94" + strings.Repeat("h\x00", 1_000_000))
	assert.ErrorContains(t, err, "more than 1000000 values outside any container")
}

func TestBombIsRefusedEarly(t *testing.T) {
	if testing.Short() {
		t.Skip("millions of objects take long under the race detector")
	}
	_, err := pickle.Load(strings.NewReader("\x80\x04"+strings.Repeat("]0", 3<<20)), 4<<30)
	assert.ErrorContains(t, err, "more than 8 times its size in memory")
}

func TestReferencesAreNotExpanded(t *testing.T) {
	data := "\x80\x04N\x94"
	for level := range byte(100) { // each level is a pair of the one below
		data += "h" + string([]byte{level}) + "\x86\x94"
	}
	root, err := pickle.Load(strings.NewReader(data+"."), 8192)
	require.NoError(t, err)
	pair := items(root)
	assert.True(t, pair[0] == pair[1])
}

func FuzzLoad(f *testing.F) {
	for _, text := range slices.Sorted(maps.Values(fromPython)) {
		f.Add(unhex(f, text))
	}
	for _, data := range slices.Sorted(maps.Keys(refusals)) {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data string) {
		root, err := load(data)
		if err != nil {
			require.Less(t, len(err.Error()), 400)
			require.False(t, strings.ContainsFunc(err.Error(), unicode.IsControl), "%q", err)
			return
		}
		for queue := []pickle.Value{root}; len(queue) > 0; queue = queue[1:] {
			if v := queue[0]; v.Kind() != pickle.Absent && !v.Visit() {
				require.LessOrEqual(t, v.Len()+len(v.Text()), len(data), "every item takes a byte of the file")
				queue = append(append(queue, items(v)...), v.Get("a"), v.Get("ints"), v.Get("loop"))
			}
		}
		_, err = load(data[:len(data)-1])
		require.ErrorContains(t, err, "truncated")
	})
}

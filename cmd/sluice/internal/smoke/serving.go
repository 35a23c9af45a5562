package smoke

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/memory"
)

const (
	workers           = 4
	requestsPerWorker = 50
)

// server is the shape of an inference server: inputs arrive on one stream,
// each worker computes on its own, and all read the same weights.
type server struct {
	*target
	feed       *memory.Stream
	weights    memory.Buffer
	weightData []byte
	inputData  []byte
}

func (t *target) serving(ctx context.Context) (string, error) {
	r := t.newRig(ctx, t.budget)
	size := min(t.budget/128, unit, t.largest/3)
	srv := server{target: t, feed: r.stream(0), weightData: noise(2 * size), inputData: noise(2 * size)}
	srv.weights = r.alloc(srv.feed, 2*size)
	r.upload(srv.feed, srv.weights, srv.weightData)

	start := time.Now()
	var wg sync.WaitGroup
	var rigs [workers]rig
	for i := range rigs {
		w := &rigs[i]
		*w = rig{ctx: ctx, pool: r.pool, err: r.err}
		wg.Go(func() {
			s, random := w.stream(i%2), rand.New(rand.NewPCG(3, uint64(i)))
			for n := 0; n < requestsPerWorker && w.err == nil; n++ {
				srv.request(w, s, random.Int64N(size), 1+random.Int64N(size>>random.IntN(6)), byte(n))
			}
			w.do("closing a stream", func() error { return s.Close() })
		})
	}
	wg.Wait()
	elapsed := time.Since(start)
	for i := range rigs {
		r.keep("serving a request", rigs[i].err)
	}

	st := r.stats()
	r.require(st.Allocated == 2*size, "%d bytes are allocated after the last request, not the weights' %d", st.Allocated, 2*size)
	return r.finish("%d requests on %d streams in %s; peak %s allocated in %s reserved; driver allocations: %d",
		workers*requestsPerWorker, workers+1, elapsed.Round(time.Millisecond),
		bytesize.Format(st.PeakAllocated), bytesize.Format(st.PeakReserved), st.DriverAllocs)
}

// request builds its answer from an input, some weights and a fill, and frees
// its temporaries while their work is still queued.
func (srv server) request(r *rig, s *memory.Stream, offset, size int64, mark byte) {
	defer r.freeAll()
	data := srv.inputData[offset:][:size]
	input := r.alloc(srv.feed, size)
	r.upload(srv.feed, input, data)

	hidden := r.alloc(s, 3*size)
	srv.launchCopy(r, s, r.slice(hidden, 0, size), input)
	r.free(input)
	srv.launchCopy(r, s, r.slice(hidden, size, size), r.slice(srv.weights, offset, size))
	r.fill(s, r.slice(hidden, 2*size, size), mark)

	output := r.alloc(s, 3*size)
	r.copy(s, output, hidden)
	r.free(hidden)
	r.expect("the answer", s, output, slices.Concat(data, srv.weightData[offset:][:size], repeat(mark, size)))
}

// launchCopy stands in for a kernel: it queues work on the raw stream handle.
func (srv server) launchCopy(r *rig, s *memory.Stream, dst, src memory.Buffer) {
	if srv.caps.Async == nil {
		r.copy(s, dst, src)
		return
	}
	r.do("launch", func() error {
		return s.Launch(func(h device.Stream) error {
			return srv.caps.Async.Copy(h, dst.Addr(), src.Addr(), src.Size())
		}, src.Read(), dst.Write())
	})
}

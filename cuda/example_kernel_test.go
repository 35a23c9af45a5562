package cuda_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice/cuda"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

// addPTX adds n to one byte in each thread.
const addPTX = `
.version 6.0
.target sm_50
.address_size 64

.visible .entry add(.param .u64 bytes, .param .u32 n)
{
	.reg .u32 %n, %i, %x;
	.reg .u64 %p, %offset;
	ld.param.u64 %p, [bytes];
	ld.param.u32 %n, [n];
	mov.u32 %i, %tid.x;
	cvt.u64.u32 %offset, %i;
	add.u64 %p, %p, %offset;
	ld.u8 %x, [%p];
	add.u32 %x, %x, %n;
	st.u8 [%p], %x;
	ret;
}
`

func ExampleLoadModule() {
	sums, err := addOnCard(0)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d\n", sums) // [42 42 42 42]
}

func addOnCard(index int) (sums []byte, err error) {
	dev, err := cuda.Open(index)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	pool, err := memory.New(dev, memory.Config{})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, pool.Close()) }()

	module, err := cuda.LoadModule(dev, []byte(addPTX))
	if err != nil {
		return nil, err // a *cuda.CompileError has the compiler's log
	}
	defer func() { err = errors.Join(err, module.Close()) }()
	add, err := module.Kernel("add")
	if err != nil {
		return nil, err
	}

	s, err := pool.NewStream(memory.StreamConfig{})
	if err != nil {
		return nil, err
	}
	x, err := pool.Alloc(s, 4)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, x.Free()) }()
	if err := s.Fill(x, 40); err != nil {
		return nil, err
	}
	shape := cuda.LaunchConfig{Grid: cuda.Dim{X: 1}, Block: cuda.Dim{X: 4}}
	if err := s.Launch(func(h device.Stream) error {
		return add.Launch(h, shape, cuda.Value(x.Addr()), cuda.Value(uint32(2)))
	}, x.Write()); err != nil {
		return nil, err
	}
	sums = make([]byte, 4)
	return sums, s.Download(context.Background(), sums, x)
}

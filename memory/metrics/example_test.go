package metrics_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/metrics"
)

func ExampleNewCollector() {
	dev, err := sluice.Open("host")
	if err != nil {
		log.Fatal(err)
	}
	pool, err := memory.New(dev, memory.Config{})
	if err != nil {
		log.Fatal(err)
	}

	registry := prometheus.NewRegistry() // or prometheus.DefaultRegisterer
	registry.MustRegister(metrics.NewCollector(pool))

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, f := range families {
		if f.GetName() == "sluice_healthy" {
			fmt.Println(f.GetMetric()[0].GetGauge().GetValue())
		}
	}
	fmt.Println(pool.Close(), dev.Close())
	// Output:
	// 1
	// <nil> <nil>
}

package profile_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/profile"
)

func ExampleHandler() {
	dev, err := sluice.Open("host")
	if err != nil {
		log.Fatal(err)
	}
	pool, err := memory.New(dev, memory.Config{})
	if err != nil {
		log.Fatal(err)
	}

	// go tool pprof -top http://localhost:6060/debug/pprof/device
	mux := http.NewServeMux()
	mux.Handle("GET /debug/pprof/device", profile.Handler(pool))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/debug/pprof/device", nil))
	fmt.Println(response.Code, pool.Close(), dev.Close())
	// Output: 200 <nil> <nil>
}

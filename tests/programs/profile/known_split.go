// Spends 60%, 30% and 10% of its processor time in large, medium and small, and writes Go's profile of that to stdout.
package main

import (
	"os"
	"runtime/pprof"
)

var sink uint64

//go:noinline
func work(units int) {
	for i := 0; i < units*10_000_000; i++ {
		sink = sink*6364136223846793005 + 1
	}
}

func large()  { work(6) }
func medium() { work(3) }
func small()  { work(1) }

func main() {
	if err := pprof.StartCPUProfile(os.Stdout); err != nil {
		panic(err)
	}
	defer pprof.StopCPUProfile()
	for round := 0; round < 12; round++ {
		large()
		medium()
		small()
	}
}

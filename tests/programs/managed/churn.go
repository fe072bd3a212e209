// Goroutines whose stacks grow, shrink and move all the time. Only even ever calls odd, and only odd calls even.
package main

import (
	"fmt"
	"runtime"
	"time"
)

//go:noinline
func even(depth int) int {
	if depth <= 0 {
		time.Sleep(50 * time.Microsecond)
		return 0
	}
	return odd(depth-1) + 1
}

//go:noinline
func odd(depth int) int {
	var padding [40]int
	padding[depth%40] = even(depth - 1)
	return padding[depth%7]
}

func work(depth int) {
	for {
		depth = (depth*7 + 13) % 400
		even(depth)
	}
}

func main() {
	for n := 0; n < 50; n++ {
		go work(n)
	}
	fmt.Println("READY")
	for {
		runtime.GC()
	}
}

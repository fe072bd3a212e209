// The workers cannot hand in their results, which are received only after they have all ended.
//
// verdict: deadlock
// says: square
// says: gather
// says: chan send
package main

import (
	"fmt"
	"net"
	"sync"
)

func square(n int, results chan<- int, group *sync.WaitGroup) {
	defer group.Done()
	results <- n * n
}

func gather() {
	var group sync.WaitGroup
	results := make(chan int, 1)
	for n := 0; n < 4; n++ {
		group.Add(1)
		go square(n, results, &group)
	}
	group.Wait()
	close(results)
	for result := range results {
		fmt.Println(result)
	}
}

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	go serve()
	gather()
}

// A consumer ranges over a channel that its producer has left open.
//
// verdict: stuck
// says: consume
// says: chan receive
package main

import (
	"fmt"
	"net"
	"sync"
)

func consume(jobs <-chan int, group *sync.WaitGroup) {
	for job := range jobs {
		_ = job
	}
	group.Done()
}

func produce() {
	var group sync.WaitGroup
	jobs := make(chan int)
	group.Add(1)
	go consume(jobs, &group)
	jobs <- 1
	group.Wait()
}

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	go serve()
	produce()
}

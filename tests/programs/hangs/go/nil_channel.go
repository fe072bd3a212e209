// A channel in a struct was never made.
//
// verdict: stuck
// says: submit
// says: nil chan
// says: can never be woken
package main

import (
	"fmt"
	"net"
)

type queue struct{ items chan int }

func (q *queue) submit() { q.items <- 1 }

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	go (&queue{}).submit()
	serve()
}

// A busy server whose timed-out calls leave their senders behind.
//
// verdict: progressing
package main

import (
	"fmt"
	"net"
	"time"
)

func call() {
	answer := make(chan int)
	go func() {
		time.Sleep(20 * time.Millisecond)
		answer <- 1
	}()
	select {
	case <-answer:
	case <-time.After(10 * time.Millisecond):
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
	for {
		call()
	}
}

// Many goroutines take turns at one mutex, which each holds over a short sleep.
//
// verdict: progressing
package main

import (
	"fmt"
	"net"
	"sync"
	"time"
)

var guard sync.Mutex

func work() {
	for {
		guard.Lock()
		time.Sleep(time.Millisecond)
		guard.Unlock()
	}
}

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	for n := 0; n < 8; n++ {
		go work()
	}
	serve()
}

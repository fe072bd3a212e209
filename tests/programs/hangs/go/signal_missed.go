// The signal came before the wait, which tests no condition.
//
// verdict: stuck
// says: awaitStart
// says: sync.Cond
package main

import (
	"fmt"
	"net"
	"sync"
)

func awaitStart(started *sync.Cond) {
	started.L.Lock()
	started.Wait()
	started.L.Unlock()
}

func start() {
	started := sync.NewCond(&sync.Mutex{})
	started.Signal()
	go awaitStart(started)
}

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	start()
	serve()
}

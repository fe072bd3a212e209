// The holder of a mutex waits for a peer that says nothing.
//
// verdict: stuck
// says: refresh
// says: current
// says: IO wait
package main

import (
	"fmt"
	"net"
	"sync"
	"time"
)

var guard sync.Mutex

func refresh() {
	silent, _ := net.Listen("tcp", "127.0.0.1:0")
	defer silent.Close()
	peer, _ := net.Dial("tcp", silent.Addr().String())
	guard.Lock()
	peer.Read(make([]byte, 1))
	guard.Unlock()
}

func current() {
	time.Sleep(200 * time.Millisecond)
	guard.Lock()
	guard.Unlock()
}

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	go refresh()
	go current()
	serve()
}

// A reader takes its read lock again after a writer has begun to wait.
//
// verdict: deadlock
// says: lookup
// says: reload
// says: RWMutex
// says: RLock again
package main

import (
	"fmt"
	"net"
	"sync"
	"time"
)

var (
	guard  sync.RWMutex
	routes = map[string]int{}
)

func lookup(name string) int {
	guard.RLock()
	defer guard.RUnlock()
	return routes[name]
}

func resolve() {
	guard.RLock()
	defer guard.RUnlock()
	time.Sleep(200 * time.Millisecond)
	fmt.Println(lookup("a"))
}

func reload() {
	time.Sleep(100 * time.Millisecond)
	guard.Lock()
	routes["a"]++
	guard.Unlock()
}

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	go resolve()
	go reload()
	serve()
}

// Two transfers lock the same two accounts in opposite orders, and unlock them without defer.
//
// verdict: deadlock
// says: transfer
// says: inferred
package main

import (
	"fmt"
	"net"
	"sync"
	"time"
)

type account struct {
	balance int
	sync.Mutex
}

func transfer(from, to *account) {
	from.Lock()
	time.Sleep(100 * time.Millisecond)
	to.Lock()
	from.balance--
	to.balance++
	to.Unlock()
	from.Unlock()
}

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	a, b := &account{}, &account{}
	go transfer(a, b)
	go transfer(b, a)
	serve()
}

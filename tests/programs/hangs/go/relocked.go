// A method calls another that takes the lock which it already holds.
//
// verdict: deadlock
// says: itself
// says: count
package main

import (
	"fmt"
	"net"
	"sync"
)

type set struct {
	lock  sync.Mutex
	items []int
}

func (s *set) count() int {
	s.lock.Lock()
	defer s.lock.Unlock()
	return len(s.items)
}

func (s *set) add() {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.items = append(s.items, s.count())
}

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	go (&set{}).add()
	serve()
}

// An early return leaves a mutex locked, while a heartbeat ticks on.
//
// verdict: stuck
// says: store
// says: without Unlock
package main

import (
	"fmt"
	"net"
	"sync"
	"time"
)

type cache struct {
	lock  sync.Mutex
	items map[int]int
}

func (c *cache) store(key int) {
	c.lock.Lock()
	if key < 0 {
		return
	}
	c.items[key] = key
	c.lock.Unlock()
}

func beat(c *cache) {
	for range time.Tick(200 * time.Millisecond) {
		_ = len(c.items)
	}
}

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	c := &cache{items: map[int]int{}}
	c.store(-1)
	go beat(c)
	go c.store(1)
	go c.store(2)
	serve()
}

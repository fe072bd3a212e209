// A worker that fails returns without Done. The group is a global.
//
// verdict: stuck
// says: collect
// says: WaitGroup
// says: without Done
package main

import (
	"fmt"
	"net"
	"sync"
)

var pending sync.WaitGroup

func fetch(shard int) {
	if shard == 2 {
		return
	}
	pending.Done()
}

func collect() {
	for shard := 0; shard < 4; shard++ {
		pending.Add(1)
		go fetch(shard)
	}
	pending.Wait()
}

// A listener keeps Go's own deadlock check quiet, as in any server.
func serve() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println("READY")
	listener.Accept()
}

func main() {
	go serve()
	collect()
}

// A server with no requests: a pool on a channel, another on a Cond, a ticker, and a main that waits for them all.
//
// verdict: idle
package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"time"
)

type backlog struct {
	sync.Mutex
	filled *sync.Cond
	items  int
}

func (b *backlog) drain() {
	b.Lock()
	defer b.Unlock()
	for {
		for b.items == 0 {
			b.filled.Wait()
		}
		b.items--
	}
}

func work(jobs <-chan int, group *sync.WaitGroup) {
	defer group.Done()
	for range jobs {
	}
}

func sweep(stop <-chan os.Signal) {
	for ticks := time.Tick(300 * time.Millisecond); ; {
		select {
		case <-ticks:
		case <-stop:
			os.Exit(0)
		}
	}
}

func main() {
	var group sync.WaitGroup
	jobs, stop, waiting := make(chan int), make(chan os.Signal, 1), &backlog{}
	waiting.filled = sync.NewCond(waiting)
	for n := 0; n < 4; n++ {
		group.Add(1)
		go work(jobs, &group)
		go waiting.drain()
	}
	signal.Notify(stop, os.Interrupt)
	go sweep(stop)
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	go http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		jobs <- 1
		waiting.filled.Signal()
	}))
	fmt.Println("READY")
	group.Wait()
}

// Parks as many goroutines as its argument says, in four places.
package main

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"
)

func receive(jobs chan int) { <-jobs }

func choose(jobs, others chan int) {
	select {
	case <-jobs:
	case <-others:
	}
}

func await(filled *sync.Cond) {
	filled.L.Lock()
	filled.Wait()
	filled.L.Unlock()
}

func doze() { time.Sleep(time.Hour) }

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	jobs, filled := make(chan int), sync.NewCond(&sync.Mutex{})
	for n := 0; n < count; n += 4 {
		go receive(jobs)
		go choose(jobs, make(chan int))
		go await(filled)
		go doze()
	}
	time.Sleep(200*time.Millisecond + time.Duration(count)*10*time.Microsecond)
	fmt.Println("READY")
	os.Stdin.Read(make([]byte, 1))
	close(jobs)
	filled.Broadcast()
}

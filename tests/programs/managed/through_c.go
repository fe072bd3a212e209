// One goroutine sleeps in C with a mutex. Another has gone through C back into Go, and wants that mutex there.
//
// verdict: stuck
// says: main.called
// says: doze
package main

/*
#include <unistd.h>
extern void called(void);
__attribute__((noinline)) static void doze(void) { for (;;) sleep(3600); }
__attribute__((noinline)) static void call_back(void) { called(); }
*/
import "C"

import (
	"fmt"
	"sync"
	"time"
)

var guard sync.Mutex

//export called
func called() {
	guard.Lock()
	guard.Unlock()
}

func hold() {
	guard.Lock()
	defer guard.Unlock()
	C.doze()
}

func main() {
	go hold()
	time.Sleep(100 * time.Millisecond)
	fmt.Println("READY")
	C.call_back()
}

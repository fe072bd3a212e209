// Only a handler names the global channels, so only its code shows that they can be woken.
//
// verdict: idle
package main

import (
	"fmt"
	"net"
	"net/http"
)

var requests, quit = make(chan string), make(chan int)

type front struct{}

func (front) ServeHTTP(_ http.ResponseWriter, request *http.Request) { requests <- request.URL.Path }

func stop(http.ResponseWriter, *http.Request) { quit <- 0 }

func first() { fmt.Println(<-requests) }

func main() {
	go first()
	http.Handle("/", front{})
	http.HandleFunc("/quit", stop)
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	go http.Serve(listener, nil)
	fmt.Println("READY")
	fmt.Println(<-quit)
}

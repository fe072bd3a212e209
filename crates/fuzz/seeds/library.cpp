// A small library with what names and unwinding meet: inlining, mangled names, a sized frame and a variable.
namespace queue {
int depth = 1;
extern void (*hook)(char *);
template <class T> static inline T twice(T value) { hook(nullptr); return value * 2; }
int pop(int count) { char room[count]; hook(room); return twice(depth) + twice(count); }
}
static __attribute__((noinline)) int hidden(int count) { return queue::pop(count) + 1; }
__attribute__((noinline)) int swift(int) __asm__("\"$s4main5QueueV3pop5countS2i_tF\"");
int swift(int count) { return hidden(count) + 2; }
__attribute__((noinline)) int rust(int) __asm__("_RNvCs1234_7mycrate4wait");
int rust(int count) { return swift(count) + 3; }

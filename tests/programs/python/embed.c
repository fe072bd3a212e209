// A program that runs a script in an interpreter of its own.
#include <Python.h>

__attribute__((noinline)) static int run_plugin(const char *path) {
    return PyRun_SimpleFile(fopen(path, "r"), path) != 0;
}

int main(int argc, char **argv) {
    Py_Initialize();
    int failed = argc != 2 || run_plugin(argv[1]);
    return Py_FinalizeEx() || failed;
}

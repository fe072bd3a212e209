# Go 1.20's pclntab for one function with one inlined call. A real Go program is too large to mutate well.
        .text
        .globl _start
_start: .fill 32, 1, 0x90

        .section .gopclntab, "a"
table:  .byte 0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8
        .quad 1, 1, _start, names - table, units - table, files - table, values - table, functions - table
names:  .asciz "main.outer"
inner:  .asciz "main.inner"
units:  .long 0
files:  .asciz "main.go"
values: .byte 0
zero:   .byte 2, 32, 0
line:   .byte 20, 16, 2, 16, 0
inline: .byte 0, 16, 2, 16, 0
functions:
        .long 0, record - functions, 32, 0
record: .long 0, 0, 0, 0, zero - values, zero - values, line - values, 3, 0, 1, 4 << 24
        .long 0, 0, inline - values, -1, -1, -1, 0
tree:   .long 0, inner - names, 4, 1

        .data
        .quad table, names
        .fill 38, 8, 0
        .quad tree

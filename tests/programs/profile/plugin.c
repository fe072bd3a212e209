// Built twice, with -DWORK=first_plugin and -DWORK=other_plugin.
__attribute__((noinline)) void WORK(void (*burn)(long)) {
    burn(150);
    __asm__ volatile("");
}

void run(void (*burn)(long)) {
    WORK(burn);
    __asm__ volatile("");
}

/* One call of regexec with back-references takes longer than anyone will wait.
 *
 * verdict: unknown
 * says: regular expression
 * says: check_line
 */
#include <regex.h>
#include <stdio.h>
#include <string.h>

__attribute__((noinline)) static int check_line(const char *line) {
    regex_t pattern;
    regcomp(&pattern, "^(a*)*(a*)*\\1\\2b$", REG_EXTENDED);
    return regexec(&pattern, line, 0, NULL, 0) == 0;
}

int main(void) {
    char line[200] = {0};
    memset(line, 'a', 120);
    puts("READY");
    fflush(stdout);
    return check_line(strcat(line, "b"));
}

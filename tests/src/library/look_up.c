/* Looks a name up as an application does, and prints its addresses. With no name, it waits. */

#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
    if (count < 2) {
        return pause();
    }
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    if (getaddrinfo(arguments[1], NULL, &wanted, &found) != 0) {
        return 1;
    }
    for (const struct addrinfo *one = found; one != NULL; one = one->ai_next) {
        char address[NI_MAXHOST];
        if (getnameinfo(one->ai_addr, one->ai_addrlen, address, sizeof address, NULL, 0, NI_NUMERICHOST) == 0) {
            puts(address);
        }
    }
    freeaddrinfo(found);
    return 0;
}

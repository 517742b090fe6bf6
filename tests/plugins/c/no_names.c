/* Preloaded, this makes a machine on which no name resolves, its own included. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>

int gethostname(char *name, size_t size) {
    snprintf(name, size, "nowhere.invalid");
    return 0;
}

int getaddrinfo(const char *node, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};
    numeric.ai_flags |= AI_NUMERICHOST;
    return real(node, service, &numeric, found);
}

int getnameinfo(const struct sockaddr *address, socklen_t size, char *host, socklen_t host_size,
                char *service, socklen_t service_size, int flags) {
    __typeof__(getnameinfo) *real = dlsym(RTLD_NEXT, "getnameinfo");
    return real(address, size, host, host_size, service, service_size, flags | NI_NUMERICHOST);
}

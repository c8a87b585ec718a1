/* An Intel GPU that runs nothing, so that Mesa's compiler for it can be driven. It is preloaded, with
 * INTEL_NO_HW=1 and FAKE_PCI_ID. It is enough for Mesa 22.3, and not for 25. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* libdrm's drmDevice. Mapping this node gives fresh memory. */
static char *nodes[] = {"/dev/zero", "/dev/zero", "/dev/zero"};
static uint16_t bus[3], pci[5] = {0x8086};
static struct {
    char **nodes;
    int available, bus_type;
    void *bus, *pci;
} device = {nodes, 1 << 2, 0, bus, pci};

int drmGetDevice2(int fd, uint32_t flags, void **out) {
    pci[1] = strtol(getenv("FAKE_PCI_ID"), 0, 16);
    *out = &device;
    return 0;
}

int drmGetDevices2(uint32_t flags, void **out, int most) {
    /* Mesa prints its listings a few letters at a time, which would take most of the test's time. */
    static char line[4096];
    setvbuf(stderr, line, _IOLBF, sizeof line);
    if (out) drmGetDevice2(0, 0, out);
    return 1;
}

void drmFreeDevice(void *freed) {}
void drmFreeDevices(void *freed, int count) {}

enum { GETPARAM = 0x46, GEM_CREATE = 0x5b, CONTEXT_CREATE = 0x6d, USERPTR = 0x73, QUERY = 0x79, SYNCOBJ_CREATE = 0xbf };

int ioctl(int fd, unsigned long request, void *argument) {
    static uint32_t handles;
    uint32_t *words = argument, handle = __sync_add_and_fetch(&handles, 1);
    if ((request >> 8 & 0xff) != 'd') return syscall(SYS_ioctl, fd, request, argument);
    switch (request & 0xff) {
    case GETPARAM: **(int **)(words + 2) = 4; break; /* yes, and version 4 of mmap */
    case GEM_CREATE: words[2] = handle; break;
    case USERPTR: words[5] = handle; break;
    case CONTEXT_CREATE:
    case SYNCOBJ_CREATE: words[0] = handle; break;
    case QUERY: errno = EINVAL; return -1;
    }
    return 0;
}

/* Linked into the fake driver for pods whose variables a test cannot set. Each gets one card, in its own /dev/shm. */
#include <stdio.h>
#include <stdlib.h>

__attribute__((constructor(101))) static void install_a_card(void) {
    setenv("FAKE_NVML_DIR", "/dev/shm", 1);
    FILE *cards = fopen("/dev/shm/cards", "wx");
    if (!cards) return;
    fputs("GPU-00000000-1111-2222-3333-444444444444 40960 160 ok NVIDIA A100-SXM4-40GB\n", cards);
    fclose(cards);
}

/* The host takes 40 ms to prepare 8 ms of work, on the simulated driver.
 *
 * bottleneck: gpu-starved
 * says: no work for .*prepare_batch
 * needs: gpu
 */
#include "../gpu/sim.h"
#undef KEEP
#include "case.h"

KEEP void prepare_batch() { burn(CURED ? 0 : 0.04); }

int main() {
    CUcontext context;
    CUstream stream;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, 0));
    for (;; step()) {
        prepare_batch();
        LAUNCH("attention_8000us", stream);
        CHECK(cuStreamSynchronize(stream));
    }
}
